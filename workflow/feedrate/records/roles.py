"""Which field `train` and `eval` decode. It follows from the fields, and needs no library."""

import re
from collections.abc import Sequence

from feedrate.errors import Unsupported
from feedrate.records.fields import (
    AUDIO_MEDIA,
    CLIPS,
    DETECTION,
    IMAGE_MEDIA,
    VIDEO_MEDIA,
    Field,
    Schema,
)

PICTURES, SOUND, VIDEO, NOTHING = "pictures", "sound", "video", "nothing"
BOXES = "boxes"
PER_OBJECT = (BOXES, "classes", "crowd")
TIMED_FOR_DETECTION = ("image", BOXES, "classes")  # what DALI's COCO reader gives

# What decoding may do to a picture, beyond scaling its values and dropping its alpha.
STRETCHED, COMPOSITED = "stretched", "composited"
OWN_DECODING = (
    "Decode the images in a function of your own: train_function and eval_function in the config, "
    "or workload= in feedrate.Loader. For the stored bytes, set workloads=raw."
)

_TRANSCRIPT = re.compile(r"(\w+_)?(te?xt|sentence|transcript|transcription|caption)s?(_\w+)?")
_MASK_NAME = re.compile(r"mask(_?(path|file|name|file_?name))?")

COLOUR, DEPTH, FLOW, MAP = "colour", "depth", "flow", "map"
# The first role with a word in the modality's name is its own.
_WORDS = (
    (MAP, "mask|occ|occlusions?|valid"),
    (FLOW, "(optical)?flows?"),
    (DEPTH, "depths?|disp|disparity"),
    (MAP, "seg|segmentation|semantics?|instances?|normals?"),
    (COLOUR, "images?|img|rgb|colou?r|frame"),
)


def is_named_mask(name: str) -> bool:
    return bool(_MASK_NAME.fullmatch(name))


def role_of(field: Field) -> str | None:
    """Of a clip's modality. None where it is not known to have pixels, as for a pose."""
    name = field.name.lower()
    role = next((r for r, word in _WORDS if re.search(rf"(?<![a-z])({word})(?![a-z])", name)), None)
    if field.kind == "array":
        return role if field.shape is None or len(field.shape) in (2, 3) else None
    if {*field.media} <= {*IMAGE_MEDIA}:
        return role or MAP
    return role if {*field.media} <= {*IMAGE_MEDIA, "npy"} else None


def may_become_rgb(schema: Schema, field: Field) -> bool:
    """Whether `train` might decode a field as colours, by all but its media types."""
    if schema.content == CLIPS:
        return field.kind == "bytes" and role_of(field) == COLOUR
    return field.name == "image" or all(other.name != "image" for other in schema.fields)


def is_speech(schema: Schema) -> bool:
    """Whether its sounds have transcripts or captions, which a piece would not match."""
    return any(_TRANSCRIPT.fullmatch(field.name.lower()) for field in schema.fields)


def require_rgb(fields: Sequence[Field]) -> None:
    """Raises if the scan found that decoding one of them would lose its content."""
    for field in fields:
        if field.no_rgb:
            raise Unsupported(f"{field.no_rgb}. {OWN_DECODING}")


def _first_of(fields: Sequence[Field], name: str, media: Sequence[str]) -> Field | None:
    fit = (f for f in fields if f.kind == "bytes" and f.media and {*f.media} <= {*media})
    return min(fit, key=lambda field: field.name != name, default=None)


def subject_of(schema: Schema, fields: Sequence[Field]) -> tuple[str, tuple[Field, ...]]:
    """What is decoded when these fields are read, and from which of them."""
    if schema.content == CLIPS:
        return CLIPS, (*fields,)
    has_image = any(field.name == "image" for field in fields)
    video = _first_of(fields, VIDEO, VIDEO_MEDIA)
    if video and video.name == VIDEO and not has_image:
        return VIDEO, (video,)
    fields = [field for field in fields if not (has_image and is_named_mask(field.name))]
    if picture := _first_of(fields, "image", IMAGE_MEDIA):
        objects = [
            f for f in fields if f.name in PER_OBJECT and f.kind == "array" and not f.optional
        ]
        if schema.content == DETECTION and any(field.name == BOXES for field in objects):
            return DETECTION, (picture, *objects)
        return PICTURES, (picture,)
    if sound := _first_of(fields, "audio", AUDIO_MEDIA):
        return SOUND, (sound,)
    return (VIDEO, (video,)) if video else (NOTHING, ())
