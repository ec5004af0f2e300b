"""Compresses a chunk as Zarr v3's standard codecs do."""

import zlib
from collections.abc import Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

from feedrate.durable import Buffer
from feedrate.formats import inflation

# As `zarr.json` states them. Zarr v3 has LZ4 only inside Blosc.
CODECS: dict[str, dict[str, Any]] = {
    "gzip": {"name": "gzip", "configuration": {"level": 5}},
    "zstd": {"name": "zstd", "configuration": {"level": 3, "checksum": False}},
    "lz4": {
        "name": "blosc",
        "configuration": {
            "cname": "lz4",
            "clevel": 5,
            "shuffle": "noshuffle",
            "typesize": 1,
            "blocksize": 0,
        },
    },
}
_GZIP = 31  # zlib's `wbits` for a gzip header, which it writes with time 0


@cache
def _codec(compression: str) -> Any:
    import numcodecs

    settings = CODECS[compression]["configuration"]
    if compression == "zstd":
        return numcodecs.Zstd(**settings)
    numcodecs.blosc.use_threads = False  # its threads would write the blocks in any order
    return numcodecs.Blosc(settings["cname"], settings["clevel"], numcodecs.Blosc.NOSHUFFLE)


def compress(compression: str | None, data: Buffer) -> Buffer:
    if compression is None:
        return data
    if compression == "gzip":
        return zlib.compress(data, CODECS["gzip"]["configuration"]["level"], _GZIP)
    return _codec(compression).encode(data)


def _inflate(compression: str, data: memoryview, size: int) -> bytes:
    if compression == "gzip":
        return zlib.decompress(data, _GZIP, size)
    # Blosc trusts the sizes in its header, and would read past the end of a cut chunk.
    stated = [int.from_bytes(data[at : at + 4], "little") for at in (4, 12)]
    if stated != [size, len(data)] or len(data) < 16:
        raise ValueError("its Blosc header does not fit it")
    return _codec(compression).decode(data)


def decompress(
    compression: str, data: memoryview, stored: Sequence[int], chunks: inflation.Bytes
) -> None:
    """Raises ValueError unless `data` is chunks of one size that fill `chunks`."""
    size = len(chunks) // len(stored)
    frames = [(start, stop, size) for start, stop in pairwise(accumulate(stored, initial=0))]
    try:
        if compression == "zstd":
            inflation.zstd(data, frames, chunks)
        else:
            inflation.one_at_a_time(partial(_inflate, compression), data, frames, chunks)
    except (zlib.error, RuntimeError) as error:
        raise ValueError(error) from None
