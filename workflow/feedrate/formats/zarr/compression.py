"""Compresses a chunk as Zarr v3's standard codecs do."""

import zlib
from functools import cache
from typing import Any

from feedrate.durable import Buffer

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


def decompress(compression: str, data: bytes, size: int) -> bytes:
    """Raises ValueError unless `data` is a chunk of `size` bytes."""
    # Blosc trusts the sizes in its header, and would read past the end of a cut chunk.
    if compression == "lz4":
        stated = [int.from_bytes(data[at : at + 4], "little") for at in (4, 12)]
        if stated != [size, len(data)] or len(data) < 16:
            raise ValueError("its Blosc header does not fit it")
    try:
        if compression == "gzip":
            chunk = zlib.decompress(data, _GZIP, size)
        else:
            chunk = _codec(compression).decode(data)
    except (zlib.error, RuntimeError) as error:
        raise ValueError(error) from None
    if len(chunk) != size:
        raise ValueError(f"a chunk has {len(chunk):,} bytes instead of {size:,}")
    return chunk
