"""The choices that make a variant of a format, and which format takes which."""

from dataclasses import dataclass

COMPRESSIONS = ("gzip", "lz4", "zstd")
STORES = ("directory", "sharded", "zip")
_LARGEST_CHUNK = 1 << 30  # a chunk is held in memory, and Blosc takes under 2 GiB

_COMPRESSIONS = {
    "tar": ("gzip",),
    "tfrecord": ("gzip",),
    "zarr": COMPRESSIONS,
    "tiledb": COMPRESSIONS,
}
_STORES = {"zarr": STORES}
_CHUNKED = ("zarr", "tiledb")


@dataclass(frozen=True)
class Options:
    compression: str | None = None
    chunk_size: int | None = None  # bytes wanted in a Zarr chunk or a TileDB tile
    store: str | None = None

    @property
    def layout(self) -> dict[str, str]:
        """What `dataset.json` keeps. Defaults are left out, so that they change no dataset's id."""
        chosen = {"compression": self.compression, "store": self.store}
        return {key: value for key, value in chosen.items() if value and value != "directory"}


DEFAULTS = Options()


def refusal(format: str, options: Options) -> str:
    """Why the format does not take these options, or "" if it does."""
    for key, value, choices in (
        ("compression", options.compression, _COMPRESSIONS.get(format, ())),
        ("store", options.store, _STORES.get(format, ())),
    ):
        if value is not None and value not in choices:
            if not choices:
                return f"{format} takes no {key}"
            listed = " or ".join(filter(None, (", ".join(choices[:-1]), choices[-1])))
            return f"{format} takes {key} {listed}, not {value}"
    if options.chunk_size is not None:
        if format not in _CHUNKED:
            return f"{format} takes no chunk_size"
        if not 0 < options.chunk_size <= _LARGEST_CHUNK:
            return f"{format} takes a chunk_size from 1 byte to 1 GiB"
    return ""
