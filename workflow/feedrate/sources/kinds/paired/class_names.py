"""The names of the classes in masks or boxes, from a file such as `classes.txt` or `data.yaml`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from feedrate.errors import FeedrateError, describe, quoted
from feedrate.sources.kinds.text_file import open_text

_MARK = r"\s*[\s,;:]\s*"
_COLOUR = rf"(?P<r>\d+){_MARK}(?P<g>\d+){_MARK}(?P<b>\d+)"
_FORMS = [
    re.compile(form)
    for form in (
        rf"(?:\d+{_MARK})?(?P<name>[^\d\s].*?){_MARK}{_COLOUR}(:.*)?",
        rf"{_COLOUR}{_MARK}(?P<name>\D.*)",
        rf"(?P<number>\d+){_MARK}(?P<name>.+)",
        r"(?P<name>.+?)\s*[\t,;:]\s*(?P<number>\d+)",
    )
]
_MOST_CLASSES = 100_000


@dataclass(frozen=True)
class ClassNames:
    names: tuple[str, ...] = ()  # by number
    colours: tuple[tuple[int, int, int], ...] = ()
    # From YOLO's data.yaml:
    splits: dict[str, list[str]] = field(default_factory=dict)  # each one's folders or lists
    has_keypoints: bool = False
    folder: str = ""


def read_class_names(path: Path) -> ClassNames:
    """With no names, if it is a YAML file of some other kind."""
    text = open_text(path, "a list of classes")
    if path.suffix.lower() in (".yaml", ".yml"):
        with text.open() as file:
            try:
                return _from_yaml(path, yaml.load(file, yaml.BaseLoader))
            except (yaml.YAMLError, RecursionError) as error:
                raise FeedrateError(
                    f"{quoted(path)} is not valid YAML: {describe(error)}"
                ) from None
    lines = (line.replace('"', "").strip(",; ") for _, line in text.filled_lines())
    return _from_lines(path, [line for line in lines if line and not re.match("#|sep=", line)])


def _by_number(path: Path, pairs: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    if not all(number.isdecimal() and int(number) < _MOST_CLASSES for number, _ in pairs):
        raise FeedrateError(
            f"{quoted(path)}: a class's number must be from 0 to {_MOST_CLASSES - 1:,}."
        )
    names = {int(number): name for number, name in pairs}
    return tuple(names.get(number, "") for number in range(max(names, default=-1) + 1))


def _from_yaml(path: Path, document: Any) -> ClassNames:
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        return ClassNames()
    stated = {key: document.get(key) for key in ("train", "val", "valid", "test")}
    splits = {
        key: [
            one for one in (own if isinstance(own, list) else [own]) if one and isinstance(one, str)
        ]
        for key, own in stated.items()
    }
    return ClassNames(
        _by_number(path, [*names.items()]),
        (),
        splits,
        "kpt_shape" in document,
        str(document.get("path", "")),
    )


def _from_lines(path: Path, lines: list[str]) -> ClassNames:
    for form in _FORMS:
        matches = [*map(form.fullmatch, lines)]
        has_header = (
            len(lines) > 1 and not matches[0] and re.search("(?i)name|class|label", lines[0])
        )
        rows = [own.groupdict() for own in matches[bool(has_header) :] if own]
        if not rows or len(rows) < len(lines) - bool(has_header):
            continue
        if "r" in rows[0]:
            colours = tuple((int(row["r"]), int(row["g"]), int(row["b"])) for row in rows)
            if len(colours) > 256 or max(map(max, colours)) > 255:
                raise FeedrateError(f"{quoted(path)} must have up to 256 colours, of 0 to 255.")
            return ClassNames(tuple(row["name"] for row in rows), colours)
        numbers = {int(row["number"]) for row in rows}
        if len(numbers) == len(rows) and min(numbers) <= 1:  # or they are names, as "20 km/h"
            return ClassNames(_by_number(path, [(row["number"], row["name"]) for row in rows]))
    return ClassNames(tuple(line for line in lines if line != "__ignore__"))  # LabelMe's -1
