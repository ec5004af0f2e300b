"""Which outdir owns a dataset's folder, and which files in it. No other file is ever changed."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from feedrate.durable import UNFINISHED, read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.footprint import Footprint, release
from feedrate.records.filenames import CLAIM, MANIFEST, OWN_FOLDER
from feedrate.records.versions import CLAIM_HOLDS_S
from feedrate.storage import Location, S3Path, names_under, sizes
from feedrate.storage.locks import LOCK, locked
from feedrate.storage.uploads import abort_leftovers

_SAMPLED_FILES = 512


@dataclass(frozen=True)
class Owner:
    """The outdir that writes a dataset."""

    id: str
    made: Callable[[str], bool]  # whether it has ever prepared the dataset with this id
    overwrite: bool

    def owns(self, folder: Location, saved: dict[str, Any]) -> bool:
        """A claim may name no owner, and a copy of an outdir has the original's id."""
        if saved.get("owner", self.id) != self.id:
            return False
        return self.made(saved["id"]) or ("owner" in saved and not (folder / MANIFEST).exists())

    def check(self, folder: Location) -> dict[str, Any] | None:
        """Raise unless it may write in `folder`. Gives the claim that is there."""
        if not (saved := read_json(folder / CLAIM)):
            # Files follow their claim, so it is read again if they have appeared meanwhile.
            if _is_free(folder):
                return None
            if not (saved := read_json(folder / CLAIM)):
                raise FeedrateError(
                    f"{quoted(folder)} exists, and feedrate did not make it. "
                    "Move it away, or choose another outdir or storage."
                )
        if self.overwrite or self.owns(folder, saved):
            return saved
        state = "a finished" if (folder / MANIFEST).exists() else "an unfinished"
        raise FeedrateError(
            f"{quoted(folder)} holds {state} dataset from another outdir. "
            "Choose another storage, or add overwrite=true to replace it."
        )


UNSHARED = Owner("", made=lambda _: True, overwrite=True)  # of a folder that nobody shares


def claimed_id(folder: Location) -> str | None:
    """The id of the dataset, finished or not, that we keep in `folder`."""
    return (read_json(folder / CLAIM) or {}).get("id")


def claimed(folder: Location, names: Iterable[str]) -> Iterable[str]:
    """Those of the folder's files that are ours. All, if it has no claim."""
    if not (saved := read_json(folder / CLAIM)):
        return names
    footprint = Footprint(**saved["footprint"])
    return (name for name in names if name == CLAIM or footprint.covers(name))


def is_in_place(folder: Location, seal: str, glance: bool = False) -> bool:
    """Whether the verified dataset is still there, by the names and sizes of its files.

    With `glance`, and always on S3, only a sample of some hundred files is checked.
    """
    manifest = read_json(folder / MANIFEST)
    try:
        files = [*manifest["checksums"].items()]
        if glance or isinstance(folder, S3Path):
            files = files[:: len(files) // _SAMPLED_FILES + 1]
        found = sizes(folder, [name for name, _ in files])
        return manifest["seal"] == seal and [*found] == [file["size"] for _, file in files]
    except (OSError, KeyError, TypeError):
        return False


def _is_free(folder: Location) -> bool:
    """A crash may have come between taking the lock and writing the claim."""
    if isinstance(folder, S3Path):
        return all(name.startswith(f"{OWN_FOLDER}/{LOCK}") for name in names_under(folder))
    if not os.path.lexists(folder):  # asked first, as another run may make it at any moment
        return True
    if not folder.is_dir():
        return False
    found = {path.name for path in folder.iterdir()} - {".DS_Store", "lost+found"}
    if found == {OWN_FOLDER}:
        return set(os.listdir(folder / OWN_FOLDER)) <= {LOCK, f".claim.json{UNFINISHED}"}
    return not found


def _take(folder: Location, owner: Owner, new: dict[str, Any]) -> dict[str, Any]:
    """Become the owner, in one atomic step. `new` is the claim for a folder that has none."""
    with locked(folder / OWN_FOLDER, owner.id):
        saved = owner.check(folder)
        if not (saved and saved["id"] == new["id"] and owner.owns(folder, saved)):
            _write(folder, saved or new, owner)
    return saved or new


def _write(folder: Location, saved: dict[str, Any], owner: Owner) -> None:
    write_json(folder / CLAIM, saved | ({"owner": owner.id} if owner.id else {}))


def refuse_foreign(folder: Location, saved: dict[str, Any], footprint: Footprint) -> None:
    """Raise if a dataset with this footprint would replace a file that the claim lacks."""
    ours = Footprint(**saved["footprint"])
    for name in (name for name in footprint.present(folder) if not ours.covers(name)):
        raise FeedrateError(f"{quoted(folder / name)} is in the way, and feedrate did not make it.")


def claim(folder: Location, dataset_id: str, footprint: Footprint, owner: Owner) -> None:
    """Make room for a dataset. What there is of the same one stays, and another one goes."""
    seen = owner.check(folder)
    if seen and seen["id"] != dataset_id:
        refuse_foreign(folder, seen, footprint)
    new = {"id": dataset_id, "footprint": asdict(footprint)}
    old = _take(folder, owner, new)
    if old is not new and isinstance(folder, S3Path):
        abort_leftovers(folder, Footprint(**old["footprint"]).covers)
    if old["id"] != dataset_id:
        release(folder)
        with holding(folder, old["id"], owner.id):
            _write(folder, new, owner)
        wait_for_readers(folder)


def wait_for_readers(folder: Location) -> None:
    """Until all have seen the new claim."""
    if isinstance(folder, S3Path):
        time.sleep(1.25 * CLAIM_HOLDS_S)


def delete_dataset(folder: Location, owner: Owner) -> None:
    """Delete the dataset in `folder`, if there is one, as the claim of another would."""
    if claimed_id(folder) and (saved := owner.check(folder)):
        _take(folder, owner, saved)
        release(folder)


def check_held(folder: Location, dataset_id: str, owner_id: str) -> None:
    """Raise if the folder is no longer claimed for this dataset by this owner."""
    saved = read_json(folder / CLAIM) or {}
    if saved.get("id") != dataset_id or saved.get("owner", owner_id) != owner_id:
        raise FeedrateError(
            f"{quoted(folder)} was deleted or taken over by another run while this one was "
            "writing it. Run again, with another storage if that one is shared."
        )


@contextmanager
def holding(folder: Location, dataset_id: str, owner_id: str) -> Iterator[None]:
    """For one short write, during which nobody can take the folder over."""
    with locked(folder / OWN_FOLDER, owner_id):
        check_held(folder, dataset_id, owner_id)
        yield
