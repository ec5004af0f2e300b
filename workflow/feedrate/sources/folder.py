"""A first look at a folder of images, which opens none that is named like one."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from feedrate.errors import FeedrateError, quoted
from feedrate.sources import images
from feedrate.sources.entries import Entry
from feedrate.sources.layout import Tops
from feedrate.sources.listing import walk
from feedrate.storage import Location


@dataclass(frozen=True)
class Survey:
    """What a look at names and dates tells, before any work."""

    fingerprint: str
    files: int
    bytes: int
    # Images under the root ("") and under each folder of the top two levels.
    folders: dict[str, int] = field(default_factory=dict)
    unreachable: frozenset[str] = frozenset()  # dead links, and what cannot be read
    examples: tuple[tuple[str, int], ...] = ()  # a few images from all over it, and their sizes
    spooled: bool = False  # it has been read whole, and `files` counts its records
    loose: bool = True  # its samples are files, which the baseline can leave in place

    def to_json(self) -> dict[str, Any]:
        examples = [list(example) for example in self.examples]
        return vars(self) | {"unreachable": sorted(self.unreachable), "examples": examples}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Survey":
        examples = tuple((path, size) for path, size in value["examples"])
        return cls(
            value["fingerprint"],
            value["files"],
            value["bytes"],
            value["folders"],
            frozenset(value["unreachable"]),
            examples,
            value.get("spooled", False),
            value.get("loose", True),
        )


def survey(root: Location, ours: Iterable[Path] = (), splits: bool | None = None) -> Survey:
    ours, tally = tuple(ours), Tally(root)
    for entry in walk(root, ours):
        tally.add(entry)
    has_images = tally.files > 0 or any(
        images.is_image(root, entry.path)
        for entry in walk(root, ours)
        if not entry.skip and not entry.path.endswith("/")
    )
    return refuse_empty(root, tally.survey(splits, has_images))


def refuse_empty(root: Location, found: Survey) -> Survey:
    if not found.files:
        raise FeedrateError(
            f"source {quoted(root)} holds no images. Check the path, and that its disk is mounted."
            if isinstance(root, Path)
            else f"source {quoted(root)} holds no images. Check the bucket and the prefix."
        )
    return found


class Tally:
    """Builds a Survey from the entries of a walk."""

    def __init__(self, root: Location) -> None:
        self.files = self._bytes = 0  # named like images
        self._other_files = self._other_bytes = 0  # whose names do not tell
        self._root, self._digest, self._tops = root, xxhash.xxh3_64(), Tops()
        self._folders = Counter({"": 0})
        self._unreachable: set[str] = set()
        self._examples: deque[tuple[str, int]] = deque(maxlen=32)

    def add(self, entry: Entry) -> None:
        path = entry.path
        if entry.bad:
            self._unreachable.add(path.rstrip("/"))
        elif not entry.skip and path.endswith("/") and path.count("/") <= 2:
            self._folders[path[:-1]] = 0
        if entry.skip or path.endswith("/") or images.named_like_other(path):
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
        self._tops.add(path)
        above = path.split("/")[:-1]
        for folder in {"", "/".join(above[:1]), "/".join(above[:2])}:
            self._folders[folder] += 1

    def survey(self, splits: bool | None, has_images: bool) -> Survey:
        """`has_images` may be true though no file is named like one."""
        files, size = self.files, self._bytes
        if has_images and not files:
            files, size = self._other_files, self._other_bytes
        self._tops.are_splits(self._root, splits)
        found = (dict(self._folders), frozenset(self._unreachable), tuple(self._examples))
        return Survey(self._digest.hexdigest(), files, size, *found)
