"""An array of Zarr v2 or v3. Its metadata is judged before the library sees it."""

import math
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.arrays.array import BYTES, TEXT, Array, chunk_problem

# Those that only turn bytes into numbers or text. Others, such as pickle, can run code.
_CODECS = set(
    "adler32 astype bitround blosc bytes bz2 crc32 crc32c delta endian fixedscaleoffset fletcher32 "
    "gzip jenkins_lookup3 lz4 lzma packbits quantize sharding_indexed shuffle transpose vlen-bytes "
    "vlen-utf8 zlib zstd".split()
)


def _codecs(stated: Any) -> Iterator[str]:
    for codec in stated if isinstance(stated, list) else filter(None, [stated]):
        if not isinstance(codec, dict):
            yield str(codec).removeprefix("numcodecs.")
            continue
        inner = codec.get("configuration") or {}
        for names in (codec, inner):
            yield from (
                str(names[k]).removeprefix("numcodecs.") for k in ("id", "name") if k in names
            )
        yield from (name for k in ("codecs", "index_codecs") for name in _codecs(inner.get(k)))


def read_zarr(folder: Path, name: str, chunk_files: int) -> list[Array]:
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
    holds = TEXT if "vlen-utf8" in codecs else BYTES if "vlen-bytes" in codecs else ""
    dtype = np.dtype(object) if holds else array.dtype
    files = zip(array.shape, array.shards or array.chunks, strict=True)
    expected = math.prod(-(-size // max(chunk, 1)) for size, chunk in files)
    found = Array(
        name,
        array.shape,
        dtype,
        lambda: nullcontext(array.__getitem__),
        holds=holds,
        chunk_rows=array.chunks[0] if array.shape else 1,
        row_cost=(1 << 18) * (holds == BYTES),
        stored=min(1.0, chunk_files / expected) if expected else 1.0,
        problem=chunk_problem(array.chunks, dtype),
    )
    return [found]
