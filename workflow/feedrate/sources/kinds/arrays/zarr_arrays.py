"""An array of Zarr v2 or v3. Its metadata and chunks are checked before the library sees them."""

import base64
import math
import re
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from numpy.typing import NDArray

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.records.tiling import ArrayPlace
from feedrate.sources.kinds.arrays.array import BYTES, TEXT, Array, packing_in
from feedrate.sources.kinds.arrays.chunks import (
    ChunkGrid,
    Codec,
    Position,
    check_unpacked,
    checking,
    chunk_problem,
    most_unpacked,
    vlen_row_cost,
)

# Those that only turn bytes into numbers or text. Others, such as pickle, can run code.
_CODECS = set(
    "adler32 astype bitround blosc bytes bz2 crc32 crc32c delta endian fixedscaleoffset fletcher32 "
    "gzip jenkins_lookup3 lz4 lzma packbits quantize sharding_indexed shuffle transpose vlen-bytes "
    "vlen-utf8 zlib zstd".split()
)
_UNCOUNTED = "an unknown number of chunks (its shards are nested, or lie behind other codecs)"
_ABSENT = 2**64 - 1  # in a shard's index
_ON_ARRAYS = "astype bitround bytes delta endian fixedscaleoffset packbits quantize transpose"


def _codecs(stated: Any) -> Iterator[str]:
    for codec in stated if isinstance(stated, list) else filter(None, [stated]):
        if not isinstance(codec, dict):
            yield str(codec).removeprefix("numcodecs.")
            continue
        inner = _settings(codec)
        for names in (codec, inner):
            yield from (
                str(names[k]).removeprefix("numcodecs.") for k in ("id", "name") if k in names
            )
        yield from (name for k in ("codecs", "index_codecs") for name in _codecs(inner.get(k)))


def read_zarr(folder: Path, name: str, chunk_files: list[str]) -> list[Array]:
    version: Literal[2, 3] = 3 if (folder / "zarr.json").exists() else 2
    path = folder / ("zarr.json" if version == 3 else ".zarray")
    if not isinstance(metadata := limits.load_json(path), dict) or "shape" not in metadata:
        raise FeedrateError(
            f"{quoted(path)}: expected a Zarr array's metadata, but it has no shape."
        )
    codecs = {c for key in ("codecs", "filters", "compressor") for c in _codecs(metadata.get(key))}
    if refused := sorted(codecs - _CODECS):
        problem = f"needs the codec {quoted(refused[0])}, which we never run"
        return [Array(name, tuple(map(int, metadata["shape"])), problem=problem)]
    with warnings.catch_warnings(action="ignore"):
        array = zarr.open_array(zarr.storage.LocalStore(folder), mode="r", zarr_format=version)
    vlen = TEXT if "vlen-utf8" in codecs else BYTES if "vlen-bytes" in codecs else ""
    dtype = np.dtype(object) if vlen else array.dtype
    rows = array.chunks[0] if array.shape else 1
    axes = metadata.get("dimension_names") or array.attrs.get("_ARRAY_DIMENSIONS")
    found = Array(
        name,
        array.shape,
        dtype,
        lambda: nullcontext(array.__getitem__),
        vlen=vlen,
        chunk_rows=rows,
        row_cost=vlen_row_cost(rows) if vlen else 0,
        problem=chunk_problem(array.chunks, dtype),
        axes=tuple(map(str, axes)) if isinstance(axes, list) else (),
        packing=packing_in(array.attrs),
        chunk=array.chunks,
        fill=array.fill_value,
        attributes=partial(_attributes, array, version),
        place=ArrayPlace("zarr", str(folder)),
    )
    if not _is_plainly_sharded(metadata):
        return [replace(found, stored=0.5, gap=_UNCOUNTED)]
    chunks = _Chunks(folder, array, metadata)
    most = limits.SAMPLE_BYTES if vlen else most_unpacked(array.chunks, dtype)
    stored, gap = chunks.missing(chunk_files)
    checked = partial(checking, array.__getitem__, chunks.grid, partial(chunks.check, most))
    present = partial(chunks.present, chunk_files) if gap else None
    found = replace(found, stored=stored, gap=gap, present=present, place=chunks.place(metadata))
    return [replace(found, open=lambda: nullcontext(checked()))]


def _attributes(array: Any, version: int) -> dict[str, Any]:
    """xarray keeps `_FillValue` as the fill value in version 2, and a float in base 64 in 3."""
    found = dict(array.attrs)
    if found.pop("_ARRAY_DIMENSIONS", None) and version == 2 and array.fill_value is not None:
        found["_FillValue"] = array.fill_value
    elif isinstance(stated := found.get("_FillValue"), str) and array.dtype.kind == "f":
        found["_FillValue"] = struct.unpack("<d", base64.standard_b64decode(stated))[0]
    return found


def _name(codec: Any) -> str:
    return codec["name"] if isinstance(codec, dict) else codec


def _settings(codec: Any) -> dict[str, Any]:
    return (codec.get("configuration") or {}) if isinstance(codec, dict) else {}


def _decoders(codecs: list[Any]) -> Iterator[Codec]:
    """Of version 3, whose own codecs need no settings to decode."""
    for codec in reversed(codecs):
        name = _name(codec).removeprefix("numcodecs.")
        if name not in _ON_ARRAYS.split():
            yield (_settings(codec) if name != _name(codec) else {}) | {"id": name}


def _is_plainly_sharded(metadata: dict[str, Any]) -> bool:
    """Whether any sharding is the array's only codec, with the usual index and no shards inside."""
    if "sharding_indexed" not in map(_name, codecs := metadata.get("codecs", [])):
        return True
    settings = _settings(codecs[0])
    return (
        len(codecs) == 1
        and "sharding_indexed" not in map(_name, settings["codecs"])
        and [*map(_name, settings["index_codecs"])] in (["bytes"], ["bytes", "crc32c"])
    )


class _Chunks:
    """Which chunks are stored, in files of their own or in shards, and their bytes."""

    def __init__(self, folder: Path, array: Any, metadata: dict[str, Any]) -> None:
        self._folder, self._key = folder, array.metadata.encode_chunk_key
        self.grid = ChunkGrid(array.shape, array.chunks)
        self._files = ChunkGrid(array.shape, array.shards or array.chunks)
        self._in_a_file = ChunkGrid(self._files.chunk, array.chunks).counts
        self._sharding = _settings(metadata["codecs"][0]) if array.shards else {}
        self._index = lru_cache(64)(self._read_index)
        if "codecs" in metadata:
            self._codecs = [*_decoders((self._sharding or metadata)["codecs"])]
        else:
            stated = [metadata.get("compressor"), *reversed(metadata.get("filters") or [])]
            self._codecs = [codec for codec in stated if codec]

    def _read_index(self, shard: Position) -> NDArray[np.uint64]:
        """Each chunk's offset and size. zarr checks the checksum as it reads the shard."""
        path, (form, *checksum) = self._folder / self._key(shard), self._sharding["index_codecs"]
        values, size = 16 * math.prod(self._in_a_file), path.stat().st_size
        if (spare := size - values - 4 * len(checksum)) < 0:
            raise ValueError(f"the shard {self._key(shard)} is cut short")
        with open(path, "rb") as file:
            file.seek(0 if self._sharding.get("index_location") == "start" else spare)
            order = ">" if _settings(form).get("endian") == "big" else "<"
            index = np.frombuffer(file.read(values), f"{order}u8").reshape(*self._in_a_file, 2)
        spans = index[index[..., 0] != _ABSENT]
        if (spans > size).any() or (spans.sum(axis=1) > size).any():
            raise ValueError(f"the shard {self._key(shard)} is cut short, or its index is damaged")
        return index

    def _stored_files(self, keys: Iterable[str]) -> Iterator[Position]:
        """Without those that zarr would not read, such as those of an earlier, larger shape."""
        counts = self._files.counts
        for key in keys:
            position = tuple(map(int, re.findall(r"\d+", key))) if counts else ()
            fits = len(position) == len(counts) and all(map(int.__lt__, position, counts))
            if fits and self._key(position) == key:
                yield position

    def _written(self, shard: Position) -> NDArray[np.bool_]:
        """For each of a shard's chunks that lies inside the array."""
        sides = zip(self.grid.counts, shard, self._in_a_file, strict=True)
        inside = tuple(slice(count - n * each) for count, n, each in sides)
        return self._index(shard)[inside][..., 0] != _ABSENT

    def missing(self, keys: Iterable[str]) -> tuple[float, str]:
        """Given the chunk files: the share that is stored, and what is not, in words."""
        files = {*self._stored_files(keys)}
        stored, whole = len(files), files
        if self._sharding:
            written = ((shard, self._written(shard)) for shard in files)
            counts = {shard: (int(own.sum()), own.size) for shard, own in written}
            stored = sum(count for count, _ in counts.values())
            whole = {shard for shard, (count, size) in counts.items() if count == size}
        if stored == self.grid.total:
            return 1.0, ""
        file = self._files.first_absent(whole)
        inner = np.argwhere(~self._written(file))[0].tolist() if file in files else [0] * len(file)
        sides = zip(file, self._in_a_file, inner, strict=True)
        first = tuple(n * each + rest for n, each, rest in sides)
        return stored / self.grid.total, self.grid.gap(stored, first)

    def present(self, keys: Iterable[str]) -> Iterator[Position]:
        for file in self._stored_files(keys):
            for inner in np.argwhere(self._written(file)) if self._sharding else [0]:
                yield tuple((np.multiply(file, self._in_a_file) + inner).tolist())

    def place(self, metadata: dict[str, Any]) -> ArrayPlace:
        """With the chunks' names, if they hold their values as we do, under at most one codec."""
        place, names = ArrayPlace("zarr", str(self._folder)), [own["id"] for own in self._codecs]
        if "codecs" in metadata:
            first, *others = metadata["codecs"]
            plain = _name(first) == "bytes" and _settings(first).get("endian") != "big"
            plain &= len(others) == len(names)
        else:
            is_little = isinstance(metadata["dtype"], str) and metadata["dtype"][0] != ">"
            plain = is_little and metadata.get("order") == "C"
        if not plain or names not in ([], ["zstd"], ["blosc"], ["gzip"], ["zlib"]):
            return place
        key = self._key((0,) * len(self.grid.shape)).replace("0", "{}")
        return replace(place, chunk_key=key, codec="".join(names).replace("zlib", "gzip"))

    def check(self, most: int, position: Position) -> None:
        places = [*map(divmod, position, self._in_a_file)]
        file, inner = (tuple(place[part] for place in places) for part in (0, 1))
        if not self._codecs or not (path := self._folder / self._key(file)).is_file():
            return
        offset, size = self._index(file)[inner].tolist() if self._sharding else (0, -1)
        if offset != _ABSENT:
            with open(path, "rb") as stored:
                stored.seek(offset)
                check_unpacked(stored.read(size), self._codecs, most)
