"""Summarises a folder of images from names and dates, and opens no file that is named like one."""

from collections import Counter, deque
from collections.abc import Iterable
from pathlib import Path

import xxhash

from feedrate.errors import FeedrateError, quoted
from feedrate.media import images
from feedrate.sources.layout import LayoutBuilder
from feedrate.sources.listing import Entry, walk
from feedrate.sources.reading import IMAGE
from feedrate.sources.summary import SourceSummary
from feedrate.storage import Location


def summarise(
    root: Location, ours: Iterable[Path] = (), splits: bool | None = None
) -> SourceSummary:
    ours, builder = tuple(ours), SummaryBuilder(root)
    for entry in walk(root, ours):
        builder.add(entry)
    has_images = builder.files > 0 or any(
        images.is_image(root, entry.path) for entry in walk(root, ours) if entry.is_file
    )
    return refuse_empty(root, builder.summary(splits, has_images))


def refuse_empty(root: Location, summary: SourceSummary) -> SourceSummary:
    if not summary.files:
        first = next((entry.path for entry in walk(root) if entry.is_file), None)
        advice = "Check the path, and that its disk is mounted."
        if first:
            advice = f"Its files are such as {quoted(first)}."
        elif not isinstance(root, Path):
            advice = "Check the bucket and the prefix."
        raise FeedrateError(f"source {quoted(root)} holds no images. {advice}")
    return summary


class SummaryBuilder:
    def __init__(self, root: Location) -> None:
        self.files = self._bytes = 0  # named like images
        self._other_files = self._other_bytes = 0  # whose names do not tell
        self._root, self._digest, self._layout = root, xxhash.xxh3_64(), LayoutBuilder(IMAGE)
        self._folders: Counter[str] = Counter()
        self._unreachable: set[str] = set()
        self._examples: deque[tuple[str, int]] = deque(maxlen=32)

    def add(self, entry: Entry) -> None:
        path = entry.path
        if entry.bad:
            self._unreachable.add(path.rstrip("/"))
        elif entry.is_folder and path.count("/") <= 2:
            self._folders[path[:-1]] = 0
        if not entry.is_file or images.named_like_other(path):
            self._digest.update(ascii((path, entry.skip)).encode())
            return
        self._digest.update(ascii(entry).encode())
        if not images.named_like_image(path):
            self._other_files += 1
            self._other_bytes += entry.size
            return
        self.files += 1
        self._bytes += entry.size
        if self.files % max(1, 2 ** (self.files.bit_length() - 4)) == 0:  # eight for each doubling
            self._examples.append((str(self._root / path), entry.size))
        self._layout.add(entry)
        top, *below = path.split("/", 2)
        if below:
            self._folders[top] += 1
        if len(below) > 1:
            self._folders[f"{top}/{below[0]}"] += 1

    def summary(self, splits: bool | None, has_images: bool) -> SourceSummary:
        """`has_images` may be true though no file is named like one."""
        files, size = self.files, self._bytes
        if has_images and not files:
            files, size = self._other_files, self._other_bytes
        self._layout.layout(splits)  # raises where the user has to say
        return SourceSummary(
            fingerprint=self._digest.hexdigest(),
            files=files,
            bytes=size,
            folders={"": self.files, **self._folders},
            unreachable=frozenset(self._unreachable),
            examples=tuple(self._examples),
        )
