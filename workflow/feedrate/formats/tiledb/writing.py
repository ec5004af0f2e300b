"""Makes the arrays, writes each shard as fragments of them, and notes the spans."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import StoredFile, copy, measure
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats.footprint import clear_tree
from feedrate.formats.spec import Receipts, WritePlan, WrittenShard
from feedrate.formats.tiledb import framing, layout
from feedrate.formats.tiledb.framing import BY_LIBRARY, DENSE_FILE, FRAGMENT_SHIFT
from feedrate.records.blocks import blocks
from feedrate.records.fields import Field
from feedrate.records.shards import Shard
from feedrate.records.spans import ABSENT, NO_FILE
from feedrate.sequences import in_order
from feedrate.storage import Location, S3Path, concurrency, delete, download, names_under

Values = dict[str, list[Any]]  # by field name, with None where it is absent
_FILTERS = {"gzip": ("GzipFilter", 6), "lz4": ("LZ4Filter", 1), "zstd": ("ZstdFilter", 3)}
_DIMENSION = "record-number"  # no field's key has a hyphen


def _schema_files(array: Location) -> list[str]:
    return sorted(f"__schema/{n}" for n in names_under(array / "__schema") if n.startswith("__"))


@contextmanager
def _staging_dir(array: Location) -> Iterator[Path]:
    """Where the library writes: in the array itself, or for one on S3, in a local folder."""
    if isinstance(array, Path):
        yield array
        return
    with tempfile.TemporaryDirectory(prefix="feedrate-tiledb-") as temporary:
        local = Path(temporary, "array")
        for name in _schema_files(array):
            download(array / name, local / name)
            for folder in ("__commits", "__fragments"):
                (local / folder).mkdir(exist_ok=True)
        yield local


def _move_into_dataset(folder: Location, array: str, local: Path, pattern: str) -> list[StoredFile]:
    """The staged files that match. On a file system they are in place already."""

    def take(path: Path) -> StoredFile:
        name = f"{array}/{path.relative_to(local)}"
        if isinstance(folder, Path):
            return measure(folder, name)
        stored = copy(path, folder, name)
        path.unlink()
        return stored

    paths = sorted(filter(Path.is_file, local.glob(pattern)))
    return [*in_order(take, paths, concurrency(folder))]


def _drop_fragments(array: Location, start: str) -> None:
    """Those whose names have this start, their commits first."""
    for folder in ("__commits", "__fragments"):
        if isinstance(array, S3Path):
            delete(array / folder, [o.name for o in (array / folder).objects(start=start)])
            continue
        for path in (array / folder).glob(f"{start}*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def filters_of(plan: WritePlan) -> Any:
    import tiledb

    if not (compression := plan.layout.get("compression")):
        return None
    name, level = _FILTERS[compression]
    return tiledb.FilterList([getattr(tiledb, name)(level=level)])


def _schema(plan: WritePlan, count: int, dense: Field | None) -> Any:
    import tiledb

    attributes, filters = [], filters_of(plan)
    tile = min(plan.layout["tile"], count)
    dimensions = [tiledb.Dim(_DIMENSION, (0, count - 1), tile, dtype=np.int64)]
    if dense:
        # A tile spans these axes, which keeps a record's values together and in C order.
        for axis, size in enumerate(layout.axes(dense)):
            dimensions.append(tiledb.Dim(f"axis-{axis}", (0, size - 1), size, dtype=np.int64))
        attributes.append(tiledb.Attr(*layout.cell(dense), filters=filters))
    for field in () if dense else plan.table.schema.fields:
        if layout.is_number(field):
            attributes.append(tiledb.Attr(field.key, field.stored_dtype, filters=filters))
        elif not layout.is_dense(plan.layout, field):
            # "blob", since TileDB's string types lose a value that is a single NUL.
            attributes.append(tiledb.Attr(field.key, "blob", var=True, filters=filters))
        if field.optional:
            attributes.append(tiledb.Attr(layout.flag(field), np.uint8))
    return tiledb.ArraySchema(tiledb.Domain(*dimensions), attributes)


def _write_schema(plan: WritePlan, name: str, schema: Any) -> None:
    """An update's schema has another length, and takes the place of the live one.

    So it needs that one's name, by which the fragments that are kept refer to it.
    """
    import tiledb

    with tempfile.TemporaryDirectory(prefix="feedrate-tiledb-") as temporary:
        tiledb.Array.create(str(made := Path(temporary, "array")), schema)
        if isinstance(array := plan.folder / name, Path):
            for folder in filter(Path.is_dir, made.rglob("*")):
                (array / folder.relative_to(made)).mkdir(parents=True, exist_ok=True)
        (own,) = _schema_files(made)
        live = (file.name for file in plan.live.files) if plan.live else ()
        schemas = (file for file in live if file.startswith(f"{name}/__schema/"))
        copy(made / own, plan.folder, next(schemas, f"{name}/{own}"))


def create_array(plan: WritePlan, name: str, schema: Any) -> None:
    """An empty one, unless it has been made."""
    import tiledb

    with _staging_dir(plan.folder / name) as local, suppress(tiledb.TileDBError):
        # The library also takes a schema that a killed job left under its temporary name.
        if _schema_files(local):
            tiledb.ArraySchema.load(str(local))
            return
    clear_tree(plan.folder / name, layout.FILES)
    _write_schema(plan, name, schema)


def create(plan: WritePlan) -> None:
    array_fields = layout.array_fields(plan.layout, plan.table.schema)
    for split, dense in product(plan.table.splits, array_fields):
        schema = _schema(plan, split.stop - split.start, dense)
        create_array(plan, layout.array_name(split.name, dense), schema)


def _columns(plan: WritePlan, fragment: Values) -> dict[str, Any]:
    columns = {}
    for field in plan.table.schema.fields:
        values = fragment[field.name]
        if field.optional:
            columns[layout.flag(field)] = np.array([v is not None for v in values], np.uint8)
        if layout.is_number(field):
            blank = -1 if field.kind == "int" else np.nan
            filled = [blank if v is None else v for v in values]
            columns[field.key] = np.array(filled, field.stored_dtype)
        elif not layout.is_dense(plan.layout, field):
            filled = [v.encode() if isinstance(v, str) else v or b"" for v in values]
            columns[field.key] = np.array(filled, object)
    return columns


def _cells(field: Field, values: list[Any]) -> Any:
    data = b"".join(value or bytes(field.fixed_size or 0) for value in values)
    return np.frombuffer(data, layout.cell(field)[1]).reshape(-1, *layout.axes(field))


def _by_fragment(plan: WritePlan, shard: Shard) -> Iterator[tuple[int, Values]]:
    """With the number of records."""
    fields = plan.table.schema.fields
    fragment: Values = {field.name: [] for field in fields}
    count = size = 0
    for columns in (c for b in blocks(plan.table, shard.start, shard.stop) for c in b.lists()):
        sizes = np.zeros(len(columns[fields[0].name]), np.int64)
        for field in (field for field in fields if not layout.is_number(field)):
            sizes += [field.fixed_size or 0 if v is None else len(v) for v in columns[field.name]]
        first = 0
        for row, row_size in enumerate(sizes.tolist()):
            if size >= layout.FRAGMENT_BYTES or count == layout.FRAGMENT_ROWS:
                yield count, {name: fragment[name] + columns[name][first:row] for name in columns}
                fragment, first, count, size = {name: [] for name in columns}, row, 0, 0
            count, size = count + 1, size + row_size
        for name, values in columns.items():
            fragment[name] += values[first:]
    yield count, fragment


class Fragments:
    """One shard's share of one array."""

    def __init__(self, plan: WritePlan, shard: Shard, name: str, stack: ExitStack) -> None:
        self._plan, self._shard, self._name = plan, shard, name
        self._start = layout.name_start(plan.layout, shard)
        _drop_fragments(plan.folder / name, self._start)  # of an attempt that died
        self._local = stack.enter_context(_staging_dir(plan.folder / name))

    def write(self, region: Any, values: Any) -> Any:
        """Gives the array's schema."""
        import tiledb

        timestamp = layout.timestamp(self._plan.layout, self._shard)
        try:
            with tiledb.open(str(self._local), "w", timestamp=timestamp) as target:
                target[region] = values
                return target.schema
        except tiledb.TileDBError as error:
            raise FeedrateError(f"{quoted(self._local)}: {describe(error)}") from None

    def finish(self, written: WrittenShard) -> None:
        for pattern in (f"__fragments/{self._start}*/*", f"__commits/{self._start}*"):
            written.files += _move_into_dataset(self._plan.folder, self._name, self._local, pattern)


class _RecordFragments(Fragments):
    """Of an array over the record number. It notes their spans."""

    def __init__(
        self, plan: WritePlan, shard: Shard, dense: Field | None, stack: ExitStack
    ) -> None:
        super().__init__(plan, shard, layout.array_name(shard.split, dense), stack)
        self._dense = dense
        self._fragments: dict[Path, tuple[range, list[bool]]] = {}  # and which rows are present

    def add(self, rows: range, records: Values, written: WrittenShard) -> None:
        plan, dense = self._plan, self._dense
        values = _cells(dense, records[dense.name]) if dense else _columns(plan, records)
        schema = self.write(slice(rows.start, rows.stop), values)
        attributes, self._tile = schema.attr_names, int(schema.domain.dim(0).tile)
        (fragment,) = {*self._local.glob(f"__fragments/{self._start}*")} - {*self._fragments}
        present = [value is not None for value in records[dense.name]] if dense else []
        self._fragments[fragment] = rows, present
        for field in () if dense else plan.table.schema.payloads:
            if layout.is_dense(plan.layout, field):
                continue
            blobs = records[field.name]
            spans = written.spans.setdefault(field.name, [])
            if "compression" in plan.layout:
                spans += (ABSENT if v is None else (NO_FILE, 0, len(v)) for v in blobs)
            else:
                path = fragment / f"a{attributes.index(field.key)}_var.tdb"
                number = self._add_path(path, written)
                spans += framing.blob_spans(path, number, blobs, skip=rows.start % self._tile)

    def _add_path(self, path: Path, written: WrittenShard) -> int:
        written.paths.append(f"{self._name}/{path.relative_to(self._local)}")
        return len(written.paths) - 1

    def _add_dense_spans(self, field: Field, written: WrittenShard) -> None:
        size, spans = field.fixed_size or 0, written.spans.setdefault(field.name, [])
        by_name, chunk = sorted(self._fragments), layout.chunk(field)
        for fragment, (rows, present) in self._fragments.items():
            path, offsets = fragment / DENSE_FILE, None
            if "compression" not in self._plan.layout:
                offsets = framing.row_offsets(path, rows, self._tile, size, chunk)
            if offsets is None:
                spans += ((NO_FILE, BY_LIBRARY, size) if there else ABSENT for there in present)
                continue
            number, shift = self._add_path(path, written), by_name.index(fragment) << FRAGMENT_SHIFT
            for row, offset, there in zip(rows, offsets, present, strict=True):
                whole = row % self._tile * size % chunk + size <= chunk
                span = (number, offset, size) if whole else (NO_FILE, shift + offset, size)
                spans.append(span if there else ABSENT)

    def finish(self, written: WrittenShard) -> None:
        if self._dense:
            self._add_dense_spans(self._dense, written)
        super().finish(written)


def write_shard(plan: WritePlan, shard: Shard) -> WrittenShard:
    written = WrittenShard()
    row = shard.start - plan.split_of(shard).start
    with ExitStack() as stack:
        array_fields = layout.array_fields(plan.layout, plan.table.schema)
        arrays = [_RecordFragments(plan, shard, dense, stack) for dense in array_fields]
        for count, records in _by_fragment(plan, shard):
            for array in arrays:
                array.add(range(row, row + count), records, written)
            row += count
        for array in arrays:
            array.finish(written)
    return written


def write_index(plan: WritePlan, written: Receipts) -> list[StoredFile]:
    return schema_files(plan, layout.array_names(plan))


def schema_files(plan: WritePlan, arrays: list[str]) -> list[StoredFile]:
    names = (f"{array}/{name}" for array in arrays for name in _schema_files(plan.folder / array))
    return [measure(plan.folder, name) for name in names]
