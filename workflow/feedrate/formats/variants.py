"""A variant is another copy in the same format, laid out or encoded in another way."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from feedrate.durable import fingerprint

DEFAULT = "default"
ORIGINAL = "original"
IMAGES = (ORIGINAL, "jpeg", "png", "pixels")
H264, KEYFRAME_INTERVAL = "h264", 16  # in place of images, for videos
LOSSLESS = (ORIGINAL, "png", "pixels")  # every workload that decodes sees the same picture
COMPRESSIONS = ("gzip", "lz4", "zstd")
STORES = ("directory", "sharded", "zip")


@dataclass(frozen=True)
class Options:
    compression: str | None = None
    chunk_size: int | None = None  # bytes wanted in a Zarr chunk or a TileDB tile
    store: str | None = None
    server: str | None = None  # the URL of a keyspace, or of the user's table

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
    keyframe_interval: int | None = None
    chunks: str = ""  # for tiled arrays, as JSON

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Variant":
        return replace(cls(**value), options=Options(**value["options"]))

    @property
    def folder(self) -> str:
        return self.format if self.name == DEFAULT else f"{self.format}-{self.name}"

    @property
    def encoding(self) -> str:
        """How its images are stored, such as "jpeg-256"."""
        interval = self.keyframe_interval and f"key{self.keyframe_interval}"
        return "-".join(str(part) for part in (self.images, self.short_side, interval) if part)

    @property
    def recoding(self) -> str:
        """Names the table that it is made from, or is empty if that is the scan's."""
        if self.chunks:
            return f"chunks-{fingerprint(self.chunks)}"
        return "" if self.images == ORIGINAL else self.encoding

    def to_json(self) -> dict[str, Any]:
        """Without the later options where they are not set, so that they rename no copy."""
        later = ("keyframe_interval", "chunks")
        values = asdict(self)
        del values["options"]["server"]  # a variant has none
        return {key: value for key, value in values.items() if value or key not in later}
