"""Which files in a dataset's folder are ours. No other file is ever deleted or overwritten."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from feedrate.durable import UNFINISHED, read_json, write_json
from feedrate.errors import FeedrateError, quoted

MANIFEST = "dataset.json"
INDEX = "_feedrate"  # the folder, inside a dataset, for our own files
CLAIM = f"{INDEX}/claim.json"
_OUR_INDICES = r"samples\.parquet|labels\.npy|paths\.npy|path-ends\.npy|spans-\w+\.npy"


@dataclass(frozen=True)
class Footprint:
    files: list[str] = field(default_factory=list)
    trees: dict[str, str] = field(default_factory=dict)  # folder: a pattern for paths inside it

    def present(self, folder: Path) -> list[Path]:
        """The files in `folder` that it covers, finished or not."""
        found: list[Path] = []
        for name in [MANIFEST, *self.files]:
            found += filter(os.path.lexists, (folder / name, folder / f".{name}{UNFINISHED}"))
        for tree, pattern in {**self.trees, INDEX: _OUR_INDICES}.items():
            found += _matching(folder / tree, pattern)
        return found


def _matching(tree: Path, pattern: str) -> Iterator[Path]:
    for parent, _, names in os.walk(tree):
        for name in names:
            finished = name[1 : -len(UNFINISHED)] if name.endswith(UNFINISHED) else name
            if re.fullmatch(pattern, os.path.relpath(f"{parent}/{finished}", tree)):
                yield Path(parent, name)


def clear_tree(tree: Path, pattern: str) -> None:
    """Delete our files under `tree`, and the folders that this leaves empty."""
    for path in _matching(tree, pattern):
        path.unlink()
    for parent, _, _ in os.walk(tree, topdown=False):
        with suppress(OSError):  # it holds someone else's file
            os.rmdir(parent)


def claimed_id(folder: Path) -> str | None:
    """The id of the dataset, finished or not, that we keep in `folder`."""
    return (read_json(folder / CLAIM) or {}).get("id")


def is_in_place(folder: Path, seal: str) -> bool:
    """Whether the verified dataset is still there, by the names and sizes of its files."""
    manifest = read_json(folder / MANIFEST)
    try:
        files = manifest["checksums"].items()
        return manifest["seal"] == seal and all(
            (folder / n).stat().st_size == f["size"] for n, f in files
        )
    except (OSError, KeyError, TypeError):
        return False


def refuse_foreign(folder: Path) -> None:
    """We write only into a folder that is new, empty or claimed."""
    if not os.path.lexists(folder) or claimed_id(folder):
        return
    if folder.is_dir():
        found = {path.name for path in folder.iterdir()} - {".DS_Store", "lost+found"}
        # A crash may have come between making our folder and writing the claim.
        if found == {INDEX} and set(os.listdir(folder / INDEX)) <= {f".claim.json{UNFINISHED}"}:
            return
        if not found:
            return
    raise FeedrateError(
        f"{quoted(folder)} exists, and feedrate did not make it. "
        "Move it away, or choose another outdir or storage."
    )


def claim(folder: Path, dataset_id: str, footprint: Footprint) -> None:
    """Make room for a dataset. What there is of the same one stays, and another one goes."""
    refuse_foreign(folder)
    old = read_json(folder / CLAIM)
    if old and old["id"] == dataset_id:
        return
    ours = set(Footprint(**old["footprint"]).present(folder)) if old else set()
    for path in footprint.present(folder):
        if path not in ours:
            raise FeedrateError(f"{quoted(path)} is in the way, and feedrate did not make it.")
    release(folder)
    write_json(folder / CLAIM, {"id": dataset_id, "footprint": asdict(footprint)})


def release(folder: Path) -> None:
    """Delete our dataset in `folder`, the manifest first. The claim stays, for what is left."""
    old = read_json(folder / CLAIM)
    if not old:
        return
    footprint = Footprint(**old["footprint"])
    for path in footprint.present(folder):
        path.unlink()
    for tree, pattern in footprint.trees.items():
        clear_tree(folder / tree, pattern)
