"""A variant is another copy in the same format, laid out or encoded in another way."""

from dataclasses import dataclass, field

from feedrate.formats.options import Options

DEFAULT = "default"
ORIGINAL = "original"
IMAGES = (ORIGINAL, "jpeg", "png", "pixels")
LOSSLESS = (ORIGINAL, "png", "pixels")  # every workload that decodes sees the same picture


@dataclass(frozen=True)
class Variant:
    format: str
    name: str = DEFAULT
    shard_size: int | None = None
    options: Options = field(default_factory=Options)
    images: str = ORIGINAL
    short_side: int | None = None

    @property
    def folder(self) -> str:
        return self.format if self.name == DEFAULT else f"{self.format}-{self.name}"

    @property
    def encoding(self) -> str:
        """How its images are stored, such as "jpeg-256"."""
        return f"{self.images}-{self.short_side}" if self.short_side else self.images
