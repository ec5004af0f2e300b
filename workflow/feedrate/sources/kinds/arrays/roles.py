"""Guesses from an array's name and shape whether it holds the samples or their labels."""

import re

from feedrate.sources.kinds.arrays.array import Array

UNNAMED = "data"
_MAIN = r"xs?|images?|imgs?|data|inputs?|pixels|arr_0"
_LABEL = r"labels?|ys?|targets?|class|fine_labels?"
_OTHER_FIELDS = r"masks?|features?|seg|gt|depth"
_CHANNELS = (1, 3, 4)
_SMALLEST_SIDE = 5


def _name_score(pattern: str, name: str) -> int:
    """2 for the very name, also inside a group; 1 for a name that ends in it."""
    last = name.rpartition("/")[2].lower()
    return 2 if re.fullmatch(pattern, last) else int(bool(re.search(rf"[_. -]({pattern})$", last)))


def like_main(name: str) -> int:
    return _name_score(_MAIN, name)


def like_label(name: str) -> int:
    return _name_score(_LABEL, name)


def has_role(name: str) -> int:
    return _name_score(f"{_MAIN}|{_LABEL}|{_OTHER_FIELDS}", name)


def like_class_names(name: str) -> bool:
    return bool(_name_score(r"classes|(class|label|target)_?names", name))


def can_be_label(array: Array) -> bool:
    return array.is_column and not array.problem and (array.is_text or array.dtype.kind in "biu")


def has_channels(shape: tuple[int, ...]) -> bool:
    """Whether it is shaped like one picture, with its channels last or first."""
    return len(shape) == 3 and any(
        count in _CHANNELS and min(sides) >= _SMALLEST_SIDE
        for count, sides in ((shape[2], shape[:2]), (shape[0], shape[1:]))
    )


def holds_pictures(array: Array) -> bool:
    """Whether each row is [H, W] or [H, W, C]. Other matrices are seldom square, or of bytes."""
    row = array.shape[1:]
    if array.dtype.kind not in "biuf" or min(row[:2], default=0) < _SMALLEST_SIDE:
        return False
    if len(row) == 2:
        return row[0] == row[1] or array.dtype.name == "uint8"
    return len(row) == 3 and row[2] in _CHANNELS


def main_score(name: str, array: Array) -> tuple[bool, int]:
    """The array with the highest score is the main one, whose rows are the records."""
    several = len(array.shape) > 1 or bool(array.vlen and not array.is_text)
    row = max(array.row_bytes, array.row_cost if array.vlen else 0)
    if array.is_text and not like_main(name):  # most often padding
        row = min(row, 1)
    return several and like_main(name) == 2, len(array) * row
