"""A variant is another copy in the same format, laid out or encoded in another way."""

from dataclasses import dataclass, replace
from typing import Any

DEFAULT = "default"
ORIGINAL = "original"
IMAGES = (ORIGINAL, "jpeg", "png", "pixels")
LOSSLESS = (ORIGINAL, "png", "pixels")  # every workload that decodes sees the same picture
COMPRESSIONS = ("gzip", "lz4", "zstd")
STORES = ("directory", "sharded", "zip")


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


@dataclass(frozen=True)
class Variant:
    format: str
    name: str = DEFAULT
    shard_size: int | None = None
    options: Options = DEFAULTS
    images: str = ORIGINAL
    short_side: int | None = None

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Variant":
        return replace(cls(**value), options=Options(**value["options"]))

    @property
    def folder(self) -> str:
        return self.format if self.name == DEFAULT else f"{self.format}-{self.name}"

    @property
    def encoding(self) -> str:
        """How its images are stored, such as "jpeg-256"."""
        return f"{self.images}-{self.short_side}" if self.short_side else self.images
