"""Which files in a dataset's folder are ours. No other file is ever deleted or overwritten."""

import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property

from feedrate.durable import UNFINISHED, read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.storage import Location, S3Path, delete, drop_empty_folders, names_under, sizes
from feedrate.storage.uploads import abort_leftovers

MANIFEST = "dataset.json"
INDEX = "_feedrate"  # the folder, inside a dataset, for our own files
CLAIM = f"{INDEX}/claim.json"
_OUR_INDICES = r"samples\.parquet|(labels|paths|path-ends|pixels|spans-\w+)\.npy"

_AT_A_GLANCE = 512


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
        pattern = _OUR_INDICES if tree == INDEX else self.trees.get(tree)
        return name in self._names or bool(pattern and re.fullmatch(pattern, inside))

    def present(self, folder: Location) -> Iterator[str]:
        if isinstance(folder, S3Path):
            yield from filter(self.covers, names_under(folder))
            return
        for name in (MANIFEST, *self.files):
            yield from (n for n in (name, f".{name}{UNFINISHED}") if os.path.lexists(folder / n))
        for tree in (*self.trees, INDEX):
            yield from filter(self.covers, (f"{tree}/{n}" for n in names_under(folder / tree)))


def clear_tree(tree: Location, pattern: str) -> None:
    """Delete our files under `tree`, and the folders that this leaves empty."""
    ours = Footprint(trees={"tree": pattern})
    delete(tree, (name for name in names_under(tree) if ours.covers(f"tree/{name}")))
    drop_empty_folders(tree)


def claimed_id(folder: Location) -> str | None:
    """The id of the dataset, finished or not, that we keep in `folder`."""
    return (read_json(folder / CLAIM) or {}).get("id")


def is_in_place(folder: Location, seal: str, glance: bool = False) -> bool:
    """Whether the verified dataset is still there, by the names and sizes of its files.

    At a glance, and always on S3, only some hundreds of them are looked at.
    """
    manifest = read_json(folder / MANIFEST)
    try:
        files = [*manifest["checksums"].items()]
        if glance or isinstance(folder, S3Path):
            files = files[:: len(files) // _AT_A_GLANCE + 1]
        found = sizes(folder, [name for name, _ in files])
        return manifest["seal"] == seal and [*found] == [file["size"] for _, file in files]
    except (OSError, KeyError, TypeError):
        return False


def _is_free(folder: Location) -> bool:
    if isinstance(folder, S3Path):
        return next(names_under(folder), None) is None
    if not folder.is_dir():
        return not os.path.lexists(folder)
    found = {path.name for path in folder.iterdir()} - {".DS_Store", "lost+found"}
    # A crash may have come between making our folder and writing the claim.
    begun = found == {INDEX} and set(os.listdir(folder / INDEX)) <= {f".claim.json{UNFINISHED}"}
    return begun or not found


def refuse_foreign(folder: Location) -> None:
    """We write only into a folder that is new, empty or claimed."""
    if not claimed_id(folder) and not _is_free(folder):
        raise FeedrateError(
            f"{quoted(folder)} exists, and feedrate did not make it. "
            "Move it away, or choose another outdir or storage."
        )


def claim(folder: Location, dataset_id: str, footprint: Footprint) -> None:
    """Make room for a dataset. What there is of the same one stays, and another one goes."""
    refuse_foreign(folder)
    old = read_json(folder / CLAIM)
    ours = Footprint(**old["footprint"]) if old else None
    if ours and isinstance(folder, S3Path):
        abort_leftovers(folder, ours.covers)
    if old and old["id"] == dataset_id:
        return
    for name in footprint.present(folder):
        if not (ours and ours.covers(name)):
            raise FeedrateError(
                f"{quoted(folder / name)} is in the way, and feedrate did not make it."
            )
    release(folder)
    write_json(folder / CLAIM, {"id": dataset_id, "footprint": asdict(footprint)})


def name_files(folder: Location, names: list[str]) -> None:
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
    for tree in footprint.trees:
        drop_empty_folders(folder / tree)
