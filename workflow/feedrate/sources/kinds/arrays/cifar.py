"""CIFAR's binary files. A record is a byte for each label, then three planes of 32 by 32."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.sources.kinds.arrays.array import Array, Read, not_a
from feedrate.sources.kinds.arrays.packed import packed, stream_of

BINARY = re.compile(r"(\w+_batch(_\d+)?|train|test)\.bin")
PICKLED = re.compile(
    r"(^|/)(data_batch_\d+|test_batch|batches\.meta|cifar-100-python/(train|test|meta))$"
)
# By label: the number of classes, and the file with their names.
_TEN = {"label": (10, "batches.meta.txt")}
_HUNDRED = {
    "coarse_label": (20, "coarse_label_names.txt"),
    "fine_label": (100, "fine_label_names.txt"),
}
NAME_FILES = {name for _, name in (_TEN | _HUNDRED).values()}
_PIXELS = 3 * 32 * 32


def read_cifar(path: Path, watch: Callable[[Path], None]) -> list[Array]:
    labels, title = (_TEN, "CIFAR-10") if "_batch" in path.name else (_HUNDRED, "CIFAR-100")
    stream, width = stream_of(path), len(labels) + _PIXELS
    if not stream.size or stream.size % width:
        raise not_a(
            path, f"whole {title} records of {width:,} bytes in its {path.stat().st_size:,}"
        )
    count = stream.size // width
    records = packed("", stream, 0, (count, width), np.dtype("u1"))

    def image(read: Read) -> Read:
        return lambda rows: read(rows)[:, -_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)

    def label(position: int, name: str) -> Array:
        most, names = labels[name]

        def checked(read: Read, rows: Any) -> Any:
            values = read(rows)[:, position]
            if len(wrong := np.flatnonzero(values >= most)):
                offset = (getattr(rows, "start", 0) + int(wrong[0])) * width + position
                raise FeedrateError(
                    f"{quoted(path)} offset {offset:,}: expected a {title} label below {most}, "
                    f"but found {values[wrong[0]]}."
                )
            return values

        watch(path.parent / names)
        return records.through(
            lambda read: lambda rows: checked(read, rows),
            name=name,
            shape=(count,),
            place=None,
            row_cost=width,
            classes=_classes(path.parent / names, most),
        )

    images = records.through(image, name="image", shape=(count, 32, 32, 3), place=None)
    return [images, *(label(*each) for each in enumerate(labels))]


def _classes(path: Path, count: int) -> tuple[str, ...]:
    if not path.is_file():
        return ()
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        names = tuple(filter(None, map(str.strip, file.read(1 << 16).splitlines())))
    if len(names) != count:
        raise FeedrateError(f"{quoted(path)} has {len(names)} class names instead of {count}.")
    return names
