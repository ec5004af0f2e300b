"""A function that returns a torch Dataset or any iterable of dicts; or a dict of them, by split."""

import io
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from PIL import Image

from feedrate import limits, usercode
from feedrate.errors import BadSample, FeedrateError, describe, log_traceback, quoted
from feedrate.media import audio, images, video
from feedrate.records.fields import LABEL
from feedrate.sequences import spread
from feedrate.sources.reading import (
    AUDIO,
    EMPTY,
    IMAGE,
    VIDEO,
    Blob,
    Incoming,
    Part,
    Reading,
    Skip,
    Value,
    role_by_name,
)

_END = object()
_COMPARED = 16  # pairs of reads, in which a flip alone hides once in 65,536 times
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    if not (name := reading.options.get("function")):
        raise FeedrateError(f"source {quoted(reading.path)} needs a function: {reading.path}:NAME.")
    reading.watch(reading.path)
    title = f"{reading.path.name}:{name}"
    dataset = call(usercode.load(f"{reading.path}:{name}"), f"{title} failed")
    reading.found = f"a {type(dataset).__name__} from {title}"
    for split, samples in (dataset if isinstance(dataset, Mapping) else {"train": dataset}).items():
        if isinstance(classes := getattr(samples, "classes", None), list | tuple):
            if reading.classes not in ((), names := tuple(map(str, classes))):
                raise FeedrateError(f"the splits of {title} have different classes.")
            reading.classes = names
        prefix = f"{split}/" if isinstance(dataset, Mapping) else ""
        yield from _records(samples, title, prefix, str(split))


def _is_indexed(samples: Any) -> bool:
    """An IterableDataset has a `__getitem__` too, which only raises."""
    streams = any(kind.__name__ == "IterableDataset" for kind in type(samples).__mro__)
    return hasattr(samples, "__len__") and hasattr(samples, "__getitem__") and not streams


def _records(samples: Any, title: str, prefix: str, split: str) -> Iterator[Incoming]:
    indexed = _is_indexed(samples)
    if isinstance(samples, str | bytes) or not (indexed or hasattr(samples, "__iter__")):
        raise FeedrateError(
            f"{title} gave a {type(samples).__name__}. It must return a Dataset or an iterable "
            "of dicts."
        )
    if indexed:
        length = call(partial(len, samples), f"{title} failed")
        _refuse_random(samples, length, title, prefix)
        items = (samples[n] for n in range(length))
    else:
        items = call(partial(iter, samples), f"{title} failed")
    for number in (f"{prefix}{n}" for n in count()):
        item = call(partial(next, items, _END), f"{title} failed on sample {number}")
        if item is _END:
            return
        values = _as_dict(item)
        name = values.pop("name") if isinstance(values.get("name"), str) else number
        stated = values.pop("split") if isinstance(values.get("split"), str) else split
        yield Incoming(name, partial(flattened, values, f"{title}, sample {number}"), stated)


def _refuse_random(samples: Any, length: int, title: str, prefix: str) -> None:
    """A Dataset's augmentation would be drawn once, and stored for good."""

    def fields(number: int) -> dict[str, Any]:
        item = call(
            partial(samples.__getitem__, number), f"{title} failed on sample {prefix}{number}"
        )
        values = flattened(_as_dict(item), f"{title}, sample {prefix}{number}")
        return {k: v.tobytes() if isinstance(v, np.ndarray) else repr(v) for k, v in values.items()}

    numbers = spread(range(length), _COMPARED)
    for number in numbers:
        with suppress(BadSample):
            first = fields(number)
            for again in (fields(number) for _ in range(-(-_COMPARED // len(numbers)))):
                if differing := [name for name in first if first[name] != again.get(name)]:
                    raise FeedrateError(
                        f"{title} gives another {quoted(differing[0])} each time that sample "
                        f"{prefix}{number} is read, so one random draw would be stored for good. "
                        "Return the Dataset without its random transforms, and give those as "
                        "transform=module:attribute. To time your present loader, give it as "
                        "baseline=module:function."
                    )


def _as_dict(item: Any) -> dict[Any, Any]:
    """A pair is an image and its label, as torchvision's datasets give them."""
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "_asdict"):
        return item._asdict()
    parts = item if isinstance(item, tuple) else (item,)
    names = [IMAGE, LABEL] if len(parts) <= 2 else [f"field{n}" for n in range(len(parts))]
    return dict(zip(names, parts, strict=False))


def call(function: Callable[[], Any], failure: str) -> Any:
    """Runs the user's code. `failure` starts the message if it raises."""
    try:
        return function()
    except Exception as error:
        log_traceback()
        raise FeedrateError(f"{failure}: {describe(error)}") from None


def flattened(record: Mapping[Any, Any], where: str) -> dict[str, Value]:
    """A dict inside it gives fields such as `meta/width`. `where` names it in an error."""
    values: dict[str, Value] = {}
    for name, value in _leaves(record, "", 0):
        if name in values:
            raise FeedrateError(f"{where}: two values have the name {quoted(name)}.")
        values[name] = _value(name, value, where)
    return values


def _leaves(record: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    if depth >= limits.NESTING:
        raise BadSample(limits.TOO_DEEP)
    for key, value in record.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}/", depth + 1)
        else:
            yield f"{prefix}{key}", value


def _value(name: str, value: Any, where: str) -> Value:
    if isinstance(value, Blob):
        return value
    if isinstance(value, Image.Image):
        return _image(value)
    if hasattr(value, "detach"):  # a tensor. NumPy has no bfloat16, and float32 holds it exactly.
        value = (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu().numpy()
    if isinstance(value, os.PathLike):
        path = os.path.abspath(value)
        return Blob(Part(path), role_by_name(path), os.path.splitext(path)[1][1:].lower())
    if isinstance(value, bytes | bytearray | memoryview):
        data = bytes(value)
        known = {IMAGE: images.media_of, AUDIO: audio.media_of, VIDEO: video.container_of}.get(name)
        return Blob(data, name if known and known(data) else "")
    if isinstance(value, list | tuple):
        return _sequence(name, value, where)
    if isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "biufU":
        return value[()]
    return value


def _image(image: Image.Image) -> Value:
    """Encodes it losslessly."""
    file = io.BytesIO()
    image.save(file, "PNG" if image.mode in _PNG_MODES else "TIFF")
    return Blob(file.getvalue(), IMAGE)


def _sequence(name: str, values: Any, where: str) -> Value:
    limits.check_nesting(values)
    if not values:
        return EMPTY
    with suppress(ValueError, OverflowError):  # it is ragged
        if (array := np.asarray(values)).dtype.kind in "biufc":
            # NumPy makes floats of integers that are large or stand beside fractions.
            not_nan = array == array
            if array.dtype.kind != "f" or (np.asarray(values, object) == array)[not_nan].all():
                return array
    try:
        return Blob(json.dumps(values, default=lambda inner: inner.tolist()).encode(), media="json")
    except (AttributeError, TypeError):
        raise FeedrateError(
            f"{where}: {quoted(name)} holds objects that cannot be stored."
        ) from None
