"""Turns what a user's Python code returns into the values of a record."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from PIL import Image

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.sources import audio, images
from feedrate.sources.reading import AUDIO, EMPTY, IMAGE, Blob, Part, Value

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def flattened(record: Mapping[Any, Any]) -> dict[str, Value]:
    """A dict inside it gives fields such as `meta/width`."""
    values: dict[str, Value] = {}
    for name, value in _leaves(record, "", 0):
        if name in values:
            raise FeedrateError(f"two values have the name {quoted(name)}")
        values[name] = _value(name, value)
    return values


def _leaves(record: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth >= limits.NESTING:
        raise BadSample(limits.TOO_DEEP)
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}/", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _value(name: str, value: Any) -> Value:
    if isinstance(value, Blob):
        return value
    if isinstance(value, Image.Image):
        return _image(value)
    if hasattr(value, "detach"):  # a tensor. NumPy has no bfloat16, and float32 holds it exactly.
        value = (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu().numpy()
    if isinstance(value, os.PathLike):
        path = os.path.abspath(value)
        kind = IMAGE if images.named_like_image(path) else AUDIO * audio.named_like_audio(path)
        return Blob(Part(path), kind, os.path.splitext(path)[1][1:].lower())
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        known = {IMAGE: images.media_of, AUDIO: audio.media_of}.get(name)
        return Blob(data, name if known and known(data) else "")
    if isinstance(value, list | tuple):
        return _sequence(name, value)
    if isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "biufU":
        return value[()]
    return value


def _image(image: Image.Image) -> Value:
    """With no loss."""
    file = io.BytesIO()
    image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF")
    return Blob(file.getvalue(), IMAGE)


def _sequence(name: str, values: Any) -> Value:
    limits.check_nesting(values)
    if not values:
        return EMPTY
    try:
        if (array := np.asarray(values)).dtype.kind in "biufc":
            # NumPy makes floats of integers that are large or stand beside fractions.
            if (
                array.dtype.kind == "f"
                and (np.asarray(values, object) != array)[array == array].any()
            ):
                raise ValueError
            return array
    except (ValueError, OverflowError):  # or ragged
        pass
    try:
        return Blob(json.dumps(values, default=lambda inner: inner.tolist()).encode(), media="json")
    except (AttributeError, TypeError):
        raise FeedrateError(f"{quoted(name)} holds objects that cannot be stored") from None
