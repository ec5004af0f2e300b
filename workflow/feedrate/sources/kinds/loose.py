"""A folder of images, sounds or videos, each labelled by its class folder or its name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted
from feedrate.media import audio, images, video
from feedrate.records.fields import LABEL
from feedrate.sources.layout import NOT_AN_IMAGE, LayoutBuilder, likely_folder
from feedrate.sources.listing import Entry
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO, Blob, Incoming, Part, Reading, Skip, Value

_PREFIX = r"^([^\W_]+)[_.-]"


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    if reading.kind == AUDIO:
        return read_folder(reading, "audio file", AUDIO, audio.named_like_audio)
    if reading.kind == VIDEO:
        return read_folder(reading, "video", VIDEO, video.named_like_video)
    return read_folder(reading, "image", IMAGE, partial(images.is_image, reading.folder))


def read_folder(
    reading: Reading,
    noun: str,
    field: str,
    is_sample: Callable[[str], bool],
    entries: Iterable[Entry] | None = None,
    value_of: Callable[[str], Value] | None = None,
) -> Iterator[Incoming | Skip]:
    """Each record has its file under `field`. `is_sample` gets a path from the source.

    `entries` take the place of the source's own, and `value_of` gives what a path stands for.
    """
    builder = LayoutBuilder(field if field in (IMAGE, AUDIO, VIDEO) else "")
    paths, unreadable = [], []
    for entry in reading.entries() if entries is None else entries:
        if entry.is_file:
            if not is_sample(entry.path):
                builder.add(Entry(entry.path, skip=NOT_AN_IMAGE))
                yield Skip(entry.path, f"not {'a' if field == VIDEO else 'an'} {noun}")
                continue
            paths.append(entry.path)
        elif entry.bad and not images.named_like_other(entry.path):
            unreadable.append(entry)
        elif entry.skip:
            yield Skip(entry.path, entry.skip)
        builder.add(entry)
    reading.found = f"a folder with {counted(len(paths), noun)}"
    layout = builder.layout(reading.options.get("splits"))
    reading.notes += layout.notes
    labels: list[int | str | None]
    if pattern := reading.options.get("label_pattern"):
        labels = labels_by_name(paths, pattern)
        if unmatched := labels.count(None):
            reading.notes.append(f"label_pattern finds no label in {counted(unmatched, 'name')}.")
    elif reading.options.get("label") == "none":
        labels, layout.labels = [None] * len(paths), {}
    else:
        labels = [layout.split_and_label(path)[1] for path in paths]
        reading.classes, reading.labels_are_names = tuple(layout.labels), True
        reading.notes += [*layout.class_notes, *(() if layout.labels else _suggestion(paths))]
    for entry in unreadable:
        split, number = layout.split_and_label(path := likely_folder(entry.path))
        yield Skip(path, entry.skip, True, split, None if pattern else number)
    for path, label in zip(paths, labels, strict=True):
        file = value_of(path) if value_of else Blob(Part(os.path.join(reading.folder, path)), field)
        yield Incoming(path, {field: file, LABEL: label}, layout.split_and_label(path)[0])


def _matched(paths: list[str], pattern: str) -> list[str | None]:
    matches = (re.search(pattern, os.path.basename(path)) for path in paths)
    return [match and match[min(1, match.re.groups)] for match in matches]


def labels_by_name(paths: list[str], pattern: str) -> list[int | str | None]:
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
