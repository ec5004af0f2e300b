"""CIFAR's binary files. A record is a byte for each label, then three planes of 32 by 32."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError, quoted
from feedrate.media.signatures import head, wrong_file_type
from feedrate.sources.kinds.arrays.array import Array, Read, Rows
from feedrate.sources.kinds.arrays.contiguous import contiguous_array, stream_of
from feedrate.sources.kinds.text_file import open_text
from feedrate.sources.questions import Question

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
    if labels is _HUNDRED and stream.size and not _starts_like_cifar(path, width):
        raise Question(
            f"{quoted(path.name)} holds no {title} records. It may be a stream of tokens.",
            {"read runs of 1,024 tokens of 16 bits": {"dtype": "uint16", "window": 1024}},
        )
    if not stream.size or stream.size % width:
        raise wrong_file_type(
            path, f"whole {title} records of {width:,} bytes in its {path.stat().st_size:,}"
        )
    count = stream.size // width
    records = contiguous_array("", stream, 0, (count, width), np.dtype("u1"))

    def read_images(read: Read, rows: Rows) -> Any:
        return read(rows)[:, -_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)

    def read_labels(position: int, most: int, read: Read, rows: Rows) -> Any:
        values = read(rows)[:, position]
        if len(wrong := np.flatnonzero(values >= most)):
            offset = (getattr(rows, "start", 0) + int(wrong[0])) * width + position
            raise FeedrateError(
                f"{quoted(path)} offset {offset:,}: expected a {title} label below {most}, "
                f"but found {values[wrong[0]]}."
            )
        return values

    records = replace(records, stored_at=None, row_cost=width)
    arrays = [records.wrapped(read_images, name="image", shape=(count, 32, 32, 3))]
    for position, (name, (most, names)) in enumerate(labels.items()):
        watch(path.parent / names)
        read, classes = partial(read_labels, position, most), _classes(path.parent / names, most)
        arrays.append(records.wrapped(read, name=name, shape=(count,), classes=classes))
    return arrays


def _starts_like_cifar(path: Path, width: int) -> bool:
    """By the labels of its first records, which a file that is cut short has too."""
    data = head(path)
    return (
        2 * sum(label < _HUNDRED["coarse_label"][0] for label in data[::width]) > len(data) / width
    )


def _classes(path: Path, count: int) -> tuple[str, ...]:
    if not path.is_file():
        return ()
    with open_text(path, "a list of class names").open() as file:
        names = tuple(filter(None, map(str.strip, file.read(1 << 16).splitlines())))
    if len(names) != count:
        raise FeedrateError(f"{quoted(path)} has {len(names)} class names instead of {count}.")
    return names
