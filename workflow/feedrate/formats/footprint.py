"""Which files in a dataset's folder are ours. Only those are ever deleted."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from feedrate.durable import UNFINISHED, read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.records.filenames import CLAIM, INDEX_PATTERN, MANIFEST, OWN_FOLDER, RETIRED, STAGED
from feedrate.storage import Location, S3Path, delete, drop_empty_folders, names_under


@dataclass(frozen=True)
class Footprint:
    files: list[str] = field(default_factory=list)
    trees: dict[str, str] = field(default_factory=dict)  # folder: a pattern for paths inside it

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset([MANIFEST, *self.files])

    def covers(self, name: str) -> bool:
        """Whether the file at this path from the dataset's folder is ours, finished or not."""
        name = re.sub(rf"(^|/)\.([^/]+){re.escape(UNFINISHED)}$", r"\1\2", name)
        tree, _, inside = name.partition("/")
        pattern = INDEX_PATTERN if tree == OWN_FOLDER else self.trees.get(tree)
        return name in self._names or bool(pattern and re.fullmatch(pattern, inside))

    def present(self, folder: Location) -> Iterator[str]:
        if isinstance(folder, S3Path):
            yield from filter(self.covers, names_under(folder))
            return
        for name in (MANIFEST, *self.files):
            yield from (n for n in (name, f".{name}{UNFINISHED}") if os.path.lexists(folder / n))
        for tree in (*self.trees, OWN_FOLDER):
            yield from filter(self.covers, (f"{tree}/{n}" for n in names_under(folder / tree)))


def clear_tree(tree: Location, pattern: str) -> None:
    """Delete our files under `tree`, and the folders that this leaves empty."""
    ours = Footprint(trees={"tree": pattern})
    delete(tree, (name for name in names_under(tree) if ours.covers(f"tree/{name}")))
    drop_empty_folders(tree)


def claim_files(folder: Location, names: list[str]) -> None:
    """For a format whose files' names were not known when it made its claim. They must be free."""
    saved = read_json(folder / CLAIM)
    for name in {*names}.intersection(names_under(folder)):
        raise FeedrateError(f"{quoted(folder / name)} is in the way, and feedrate did not make it.")
    write_json(folder / CLAIM, saved | {"footprint": saved["footprint"] | {"files": names}})


def release(folder: Location) -> None:
    """Delete our dataset in `folder`, the manifest first. The claim stays, for what is left."""
    if not (old := read_json(folder / CLAIM)):
        return
    footprint = Footprint(**old["footprint"])
    delete(folder, [MANIFEST])
    delete(folder, footprint.present(folder))
    for tree in (*footprint.trees, STAGED, RETIRED):
        drop_empty_folders(folder / tree)
