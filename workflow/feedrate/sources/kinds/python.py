"""A function that returns a torch Dataset or any iterable of dicts; or a dict of them, by split."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import Any

from feedrate import usercode
from feedrate.errors import BadSample, FeedrateError, describe, log_traceback, quoted
from feedrate.records.fields import LABEL
from feedrate.sources.objects import flattened
from feedrate.sources.reading import IMAGE, Incoming, Reading, Skip, Value

_END = object()


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    if not (name := reading.options.get("function")):
        raise FeedrateError(f"source {quoted(reading.path)} needs a function: {reading.path}:NAME.")
    reading.watch(reading.path)
    title = f"{reading.path.name}:{name}"
    made = _call(usercode.load(f"{reading.path}:{name}"), f"{title} failed")
    reading.found = f"a {type(made).__name__} from {title}"
    for split, samples in (made if isinstance(made, Mapping) else {"train": made}).items():
        if isinstance(classes := getattr(samples, "classes", None), list | tuple):
            if reading.classes not in ((), own := tuple(map(str, classes))):
                raise FeedrateError(f"the splits of {title} have different classes.")
            reading.classes = own
        prefix = f"{split}/" * isinstance(made, Mapping)
        yield from _records(samples, title, prefix, str(split))


def _call(function: Callable[[], Any], complaint: str) -> Any:
    try:
        return function()
    except Exception as error:
        log_traceback()
        raise FeedrateError(f"{complaint}: {describe(error)}") from None


def _is_indexed(samples: Any) -> bool:
    """An IterableDataset has a `__getitem__` too, which only raises."""
    streams = any(kind.__name__ == "IterableDataset" for kind in type(samples).__mro__)
    return hasattr(samples, "__len__") and hasattr(samples, "__getitem__") and not streams


def _records(samples: Any, title: str, prefix: str, split: str) -> Iterator[Incoming]:
    if isinstance(samples, str | bytes) or not (
        _is_indexed(samples) or hasattr(samples, "__iter__")
    ):
        raise FeedrateError(
            f"{title} gave a {type(samples).__name__}. It must return a Dataset or an iterable "
            "of dicts."
        )
    if _is_indexed(samples):
        for number in range(_call(partial(len, samples), f"{title} failed")):
            fetch = partial(samples.__getitem__, number)
            yield _record(fetch, title, f"{prefix}{number}", split)
        return
    waiting = _call(partial(iter, samples), f"{title} failed")
    for number in count():
        item = _call(partial(next, waiting, _END), f"{title} failed on sample {prefix}{number}")
        if item is _END:
            return
        yield _record(partial(lambda same: same, item), title, f"{prefix}{number}", split)


def _record(fetch: Callable[[], Any], title: str, number: str, split: str) -> Incoming:
    item = _call(fetch, f"{title} failed on sample {number}")
    values = _as_dict(item)
    name = values.pop("name") if isinstance(values.get("name"), str) else number
    split = values.pop("split") if isinstance(values.get("split"), str) else split
    return Incoming(name, partial(_values, values, f"{title}, sample {number}"), split)


def _as_dict(item: Any) -> dict[Any, Any]:
    """A pair is an image and its label, as torchvision's datasets give them."""
    if isinstance(item, Mapping):
        return dict(item)
    if hasattr(item, "_asdict"):
        return item._asdict()
    parts = item if isinstance(item, tuple) else (item,)
    names = [IMAGE, LABEL] if len(parts) <= 2 else [f"field{n}" for n in range(len(parts))]
    return dict(zip(names, parts, strict=False))


def _values(values: dict[Any, Any], where: str) -> dict[str, Value]:
    try:
        return flattened(values)
    except BadSample:
        raise
    except FeedrateError as error:
        raise FeedrateError(f"{where}: {error}.") from None
