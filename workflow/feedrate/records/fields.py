"""A record is a row of named fields. A field that a record lacks is absent from its dict."""

import io
import math
import re
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from feedrate.durable import Buffer, checksum
from feedrate.errors import FeedrateError, quoted
from feedrate.records.tiling import Tiling, tiling_from_json, tiling_to_json

Kind = Literal["bytes", "array", "int", "float", "text"]
LABEL, MASK, TEXT = "label", "mask", "text"
DETECTION, CLIPS, TILES = "detection", "clips", "tiles"
IMAGE_MEDIA = ("jpeg", "png", "gif", "webp", "bmp", "pnm", "tiff", "jpeg2000", "avif")
AUDIO_MEDIA = ("wav", "flac", "ogg", "mp3")
VIDEO_MEDIA = ("mp4", "avi", "mkv", "webm", "frames.zip")
RESERVED = ("name", "split", "group", "index", "padding")

# Formats handle records in this form, with arrays already turned into bytes.
Record = dict[str, Any]


def safe_key(name: str) -> str:
    """A stand-in for a user's name that is safe in any file name, tar member or attribute."""
    if len(name) <= 32 and re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name):
        return name
    plain = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:20].strip("_")
    # No plain name has two underscores running, so the two kinds of key cannot collide.
    return f"x{plain}__{checksum(name.encode(errors='surrogateescape'))[:8]}"


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind
    media: tuple[str, ...] = ()  # bytes: every media type that occurs, such as "jpeg"
    dtype: str | None = None  # an array of fixed shape; any other array is stored as .npy
    shape: tuple[int, ...] | None = None
    optional: bool = False  # some record lacks it
    # What the scan found in pictures that `train` decodes:
    no_rgb: str = ""  # why 8-bit RGB would lose their content
    adjusted: tuple[str, ...] = ()  # some records that only `workloads.rgb` decodes rightly

    @cached_property
    def key(self) -> str:
        return safe_key(self.name)

    @property
    def payload(self) -> bool:
        """Whether the table says where the value is. Otherwise it holds the value itself."""
        return self.kind in ("bytes", "array")

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """Numbers and arrays of fixed shape are stored little-endian."""
        name = {"int": "int64", "float": "float64"}.get(self.kind) or self.dtype or "uint8"
        return np.dtype(name).newbyteorder("<")

    @property
    def fixed_size(self) -> int | None:
        if self.shape is None:
            return None
        return math.prod(self.shape) * self.stored_dtype.itemsize

    def to_bytes(self, value: Any) -> bytes:
        """A payload's stored form."""
        if self.kind == "bytes":
            return bytes(value)
        array = np.asarray(value)
        if self.shape is None:
            file = io.BytesIO()
            np.save(file, array, allow_pickle=False)
            return file.getvalue()
        stored = self.stored_dtype
        if array.shape != self.shape or array.dtype.newbyteorder("<") != stored:
            raise FeedrateError(
                f"field {quoted(self.name)} holds {stored.name}{list(self.shape)}, "
                f"but got {array.dtype.name}{list(array.shape)}"
            )
        return array.astype(stored, copy=False).tobytes()

    def from_bytes(self, data: Buffer) -> Any:
        if self.kind == "bytes":
            return bytes(data)
        if self.shape is None:
            return np.load(io.BytesIO(data), allow_pickle=False)
        return np.frombuffer(bytearray(data), self.stored_dtype).reshape(self.shape)


@dataclass(frozen=True)
class Schema:
    fields: tuple[Field, ...]
    classes: tuple[str, ...] = ()  # by label. A number that no class has gives "".
    content: str = ""  # DETECTION, CLIPS or TILES, which the fields alone do not tell
    tiling: Tiling = ()  # the arrays that tiles are of

    def __post_init__(self) -> None:
        names = [field.name for field in self.fields]
        for name in names:
            if name in RESERVED or names.count(name) > 1:
                raise FeedrateError(f"the field name {quoted(name)} is taken. Rename the field.")

    @cached_property
    def payloads(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if field.payload)

    @cached_property
    def scalars(self) -> tuple[Field, ...]:
        return tuple(field for field in self.fields if not field.payload)

    @cached_property
    def main(self) -> Field | None:
        """The first bytes field, which each format stores where its ecosystem expects the image."""
        return next((field for field in self.fields if field.kind == "bytes"), None)

    @cached_property
    def label(self) -> Field | None:
        return next((f for f in self.fields if f.name == LABEL and f.kind == "int"), None)

    def to_json(self) -> dict[str, Any]:
        # A table's id is a hash of this, so keys that most fields lack are left out when empty.
        fields = [
            {key: v for key, v in asdict(field).items() if v or key not in ("no_rgb", "adjusted")}
            for field in self.fields
        ]
        about = {"fields": fields, "classes": list(self.classes)}
        about |= {"tiling": tiling_to_json(self.tiling)} if self.tiling else {}
        return about | ({"content": self.content} if self.content else {})

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Schema":
        def frozen(field: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(v) if isinstance(v, list) else v for key, v in field.items()}

        fields = tuple(Field(**frozen(field)) for field in value["fields"])
        tiling = tiling_from_json(value.get("tiling", ()))
        return cls(fields, tuple(value["classes"]), value.get("content", ""), tiling)


def extension(media: str) -> str:
    """The file extension by which other tools know a media type."""
    return {"jpeg": "jpg", "jpeg2000": "jp2", "pnm": "ppm"}.get(media, media)


def stored_key(number: int) -> str:
    """Keys are generated, so that no user's file name can break a format."""
    return f"{number:09d}"
