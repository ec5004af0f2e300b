"""The reader of each format, with all that it must know of the records, from the manifest alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from feedrate.adapters import NO_PAIR
from feedrate.adapters.readers import array_slices, loose_files, memmap, recordio, tar, tiledb, zarr
from feedrate.adapters.readers.base import Reader, SequentialReader
from feedrate.adapters.readers.cassandra import CassandraRows
from feedrate.adapters.readers.shards import IndexedShards, ShardFormat, ShardStream, bare_record
from feedrate.containers.tfrecord import FeatureMapping, Rules
from feedrate.dataset.manifest import Manifest
from feedrate.errors import Unsupported
from feedrate.formats import existing, spec_of
from feedrate.formats.tar import suffixes
from feedrate.formats.tfrecord import feature_name
from feedrate.records.fields import Field, Schema
from feedrate.records.spans import npy_header
from feedrate.storage.cassandra_table import ROWS_AT_ONCE

Fields = Sequence[Field]
MakeReader = Callable[..., Reader]


def container_of(manifest: Manifest) -> str:
    """The format; for the user's own shards, the one that they are in."""
    return manifest.layout.get("container", manifest.format)


def is_users(manifest: Manifest) -> bool:
    """Whether these are the user's own shards, as they stand."""
    return spec_of(manifest.format).users_shards and not manifest.in_database


def extension_of(manifest: Manifest, plain: str) -> str:
    return "" if is_users(manifest) else f"{plain}.gz" if manifest.compressed else plain


def npy_headers(manifest: Manifest, fields: Fields) -> list[int]:
    """Our tar shards keep an array of fixed shape as a .npy file."""
    return [
        0 if f.shape is None or is_users(manifest) else len(npy_header(f.stored_dtype, f.shape))
        for f in fields
    ]


def _is_bare(manifest: Manifest) -> bool:
    """Whether each record is one payload, with nothing around it."""
    bare = manifest.layout.get("rules", {}).get("raw")
    return bool(bare) and str(existing.shard_path(manifest, manifest.shards[0])) in bare


def _tar(manifest: Manifest, fields: Fields, library: str, on_demand: bool) -> MakeReader:
    parse = partial(tar.tar_members, headers=npy_headers(manifest, fields))
    if is_users(manifest):
        rules = manifest.layout["rules"]
        endings = [[e for e, name in rules["fields"].items() if name == f.name] for f in fields]
        parse = partial(parse, endings=endings, loose=rules["loose"])
    else:
        parse = partial(parse, endings=[suffixes(manifest.schema, field) for field in fields])
    if on_demand or library == "wids":
        return partial(tar.Wids, parse=parse)
    container = ShardFormat(extension_of(manifest, "tar"), tar.tar_samples, parse, tar.tar_offset)
    return partial(ShardStream, container=container)


def forms_of(manifest: Manifest, fields: Fields) -> list[FeatureMapping]:
    """How the user's own TFRecord shards hold these fields."""
    by_field = {form[0]: FeatureMapping(*form) for form in manifest.layout["rules"]["forms"]}
    return [by_field[field.name] for field in fields]


def _tfrecord(manifest: Manifest, fields: Fields, library: str, on_demand: bool) -> MakeReader:
    from feedrate.adapters.readers import tfrecord  # its library imports torch and protobuf

    parse: Any = bare_record
    if not is_users(manifest):
        names = [feature_name(manifest.schema, field) for field in fields]
        parse = partial(tfrecord.bytes_features, names=names)
    elif not _is_bare(manifest):
        take_empty = [kinds[""] for kinds in Rules(**manifest.layout["rules"]).by_feature.values()]
        features = [
            tfrecord.Feature(*form[1:4], (*form.shape,), form in take_empty, field.shape is None)
            for field, form in zip(fields, forms_of(manifest, fields), strict=True)
        ]
        parse = partial(tfrecord.any_features, features=features)
    extension = extension_of(manifest, "tfrecord")
    container = ShardFormat(extension, tfrecord.tfrecord_frames, parse, tfrecord.tfrecord_offset)
    if on_demand:
        return partial(IndexedShards, container=container, column=0)
    return partial(ShardStream, container=container)


def packing_of(manifest: Manifest, fields: Fields) -> dict[str, Any]:
    """How many fields a packed RecordIO record has, and the places of these. Empty if unpacked."""
    schema = manifest.schema if manifest.layout.get("packed") else None
    if theirs := manifest.layout.get("rules", {}).get("packed"):
        schema = Schema.from_json(theirs)
    names = [field.name for field in schema.fields] if schema else []
    return {"fields": len(names), "places": [names.index(f.name) for f in fields]} if names else {}


def _recordio(manifest: Manifest, fields: Fields, library: str, on_demand: bool) -> MakeReader:
    parse: Any = bare_record
    if packing := packing_of(manifest, fields):
        parse = partial(recordio.packed_fields, **packing)
    elif not _is_bare(manifest):
        parts = [
            "body" if field.kind != "array" else "npy" if field.shape is None else "labels"
            for field in fields
        ]
        parse = partial(recordio.mxnet_record, parts=parts)
    extension = extension_of(manifest, "rec")
    container = ShardFormat(extension, recordio.recordio_frames, parse, recordio.recordio_offset)
    if on_demand or not (manifest.remote or is_users(manifest)):
        return partial(IndexedShards, container=container, column=1)
    return partial(ShardStream, container=container)  # as MXNet's iterators read from S3


_READERS: dict[str, Callable[[Manifest, Fields, str, bool], MakeReader]] = {
    "files": lambda *_: loose_files.LooseFiles,
    "memmap": lambda *_: memmap.MemoryMap,
    "tar": _tar,
    "tfrecord": _tfrecord,
    "recordio": _recordio,
    "zarr": lambda manifest, *_: zarr.ZarrChunksOnS3 if manifest.remote else zarr.ZarrChunks,
    "tiledb": lambda m, *_: tiledb.TileDBRangesOnS3 if m.remote else tiledb.TileDBRanges,
}
# On S3, how many loose files or whole blocks a worker may ask for at once.
_REQUESTS = {"files": [32, 16, 64], "zarr": [4, 8, 2], "tiledb": [4, 8, 2]}


def array_libraries(manifest: Manifest) -> list[str]:
    """Those that can read a copy's tiled arrays, if there is a choice, the faster one first."""
    arrays = manifest.schema.tiling[0].arrays
    paths = [array.path for array in arrays] if manifest.format == "zarr" else []
    if is_users(manifest):
        paths = [a.source.path for a in arrays if a.source and a.source.library == "zarr"]
    if len(paths) == len(arrays) and not manifest.remote:
        with suppress(ValueError):  # it lacks some codecs and types
            for path in paths:
                array_slices.open_tensorstore(f"{manifest.root}/{path}")
            return ["tensorstore", "zarr"]
    return []


def _array_slices(manifest: Manifest, library: str) -> MakeReader:
    remote = manifest.remote
    opener = {
        "existing": array_slices.users_array,
        "zarr": array_slices.zarr_array_on_s3 if remote else array_slices.zarr_array,
        "tiledb": array_slices.tiledb_array_on_s3 if remote else array_slices.tiledb_array,
    }.get(manifest.format)
    if not opener:
        raise Unsupported(f"{NO_PAIR} its library gives whole tiles, and no windows of them")
    opener = array_slices.tensorstore_array if library == "tensorstore" else opener
    return partial(array_slices.ArraySlices, opener=opener)


def reader_for(
    manifest: Manifest, fields: Fields, library: str = "", on_demand: bool = False
) -> MakeReader:
    """`library` chooses between the two that read tar, or Zarr. `on_demand` is for requests."""
    if manifest.schema.tiling:
        return _array_slices(manifest, library)
    if manifest.in_database:
        return CassandraRows
    name, limits = container_of(manifest), manifest.layout.get("limits", {})
    if name not in _READERS:
        raise Unsupported(f"it has no reader for {name}")
    if limit := limits.get("webdataset" if name == "tar" else name):
        raise Unsupported(limit)
    return _READERS[name](manifest, fields, library, on_demand)


def is_sequential(reader: MakeReader) -> bool:
    return issubclass(getattr(reader, "func", reader), SequentialReader)  # type: ignore[arg-type]


def request_counts(manifest: Manifest) -> list[int]:
    if manifest.in_database:
        return [ROWS_AT_ONCE, 2 * ROWS_AT_ONCE, 4 * ROWS_AT_ONCE, ROWS_AT_ONCE // 4]
    return _REQUESTS.get(manifest.format, []) if manifest.remote else []
