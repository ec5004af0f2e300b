"""A folder with a file for each sample, labelled by its class folder or by its name."""

import os
import re
from collections.abc import Callable, Iterator

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted
from feedrate.records.fields import LABEL
from feedrate.sources import images
from feedrate.sources.entries import Entry
from feedrate.sources.layout import NOT_AN_IMAGE, Outline
from feedrate.sources.reading import IMAGE, Blob, Incoming, Part, Reading, Skip, Value

_PREFIX = r"^([^\W_]+)[_.-]"


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    return read_folder(
        reading,
        "image",
        lambda path: images.is_image(reading.folder, path),
        lambda path: {IMAGE: Blob(Part(path), IMAGE)},
    )


def read_folder(
    reading: Reading,
    noun: str,
    is_sample: Callable[[str], bool],
    values: Callable[[str], dict[str, Value]],
) -> Iterator[Incoming | Skip]:
    """`is_sample` gets a path from the source, and `values` the whole path."""
    outline, paths = Outline(), []
    for entry in reading.entries():
        if not entry.skip and not entry.path.endswith("/"):
            if not is_sample(entry.path):
                outline.add(Entry(entry.path, skip=NOT_AN_IMAGE))
                yield Skip(entry.path, f"not an {noun}")
                continue
            paths.append(entry.path)
        elif entry.skip:
            yield Skip(
                entry.path, entry.skip, entry.bad and not images.named_like_other(entry.path)
            )
        outline.add(entry)
    reading.found = f"a folder with {counted(len(paths), noun)}"
    layout = outline.layout(reading.folder, reading.options.get("splits"))
    labels: list[int | str | None]
    if pattern := reading.options.get("label_pattern"):
        labels = _by_name(paths, pattern)
        if unmatched := labels.count(None):
            reading.notes.append(f"label_pattern finds no label in {counted(unmatched, 'name')}.")
    else:
        labels = [layout.labels.get(layout.class_of(path) or "") for path in paths]
        reading.classes = tuple(layout.labels)
        plain = (n.replace("Images", "Files").replace("images", "files") for n in layout.notes)
        reading.notes += layout.notes if noun == "image" else plain
        reading.notes += () if layout.labels else _suggestion(paths)
    for path, label in zip(paths, labels, strict=True):
        own = values(os.path.join(reading.folder, path))
        yield Incoming(path, own | {LABEL: label}, layout.split_of(path))


def _matched(paths: list[str], pattern: str) -> list[str | None]:
    matches = (re.search(pattern, os.path.basename(path)) for path in paths)
    return [match and match[min(1, match.re.groups)] for match in matches]


def _by_name(paths: list[str], pattern: str) -> list[int | str | None]:
    found = _matched(paths, pattern)
    if paths and not any(found):
        raise FeedrateError(
            f"label_pattern {quoted(pattern)} matches no file's name, such as {quoted(paths[0])}."
        )
    numbers = all(re.fullmatch(r"0|[1-9][0-9]{0,17}", text) for text in found if text)
    return [(int(text) if numbers else text) if text else None for text in found]


def _suggestion(paths: list[str]) -> Iterator[str]:
    """A guess would be taken on trust, so the user has to ask for it."""
    starts = {*_matched(paths, _PREFIX)}
    if None not in starts and 1 < len(starts) <= len(paths) / 2:
        yield (
            f"There are no labels. The names start in {len(starts):,} ways: if those are the "
            f"classes, add the source option label_pattern: '{_PREFIX}'."
        )
