"""Makes a staged update the live version. `records/versions.py` has the readers' side.

A journal in the staging folder marks the update as verified. From then on it can only go forward,
and whoever finds the journal finishes it. Until `dataset.json` is replaced, readers get the old
version.
"""

import os
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedrate.dataset import claim
from feedrate.durable import copy, read_json, write_json
from feedrate.formats.footprint import Footprint
from feedrate.records.filenames import CLAIM, MANIFEST, OWN_FOLDER, RETIRED, STAGED
from feedrate.sequences import for_each
from feedrate.storage import Location, S3Path, concurrency, delete, drop_empty_folders, names_under

KEPT_FOR_S = 24 * 3600  # retired files, for the jobs that still read them
_JOURNAL = f"{STAGED}/switch.json"
_LARGEST_COPY = 5 << 30  # that S3 makes in one request


def staged_names(folder: Location) -> list[str]:
    """Without what a killed job left half written, whose names start with a dot."""
    names = names_under(folder / STAGED)
    return [n for n in names if f"{STAGED}/{n}" != _JOURNAL and "/." not in f"/{n}"]


def discard_staged(folder: Location) -> None:
    tree = folder / STAGED
    delete(tree, [*names_under(tree)])
    drop_empty_folders(tree)


def _duplicate(folder: Location, name: str, to: str) -> None:
    """Without passing the bytes through this machine, where the storage can."""
    old, new = folder / name, folder / to
    if isinstance(old, S3Path) and isinstance(new, S3Path) and old.size() <= _LARGEST_COPY:
        new.call("copy_object", Key=new.key, CopySource={"Bucket": old.bucket, "Key": old.key})
        return
    if isinstance(old, Path) and isinstance(new, Path):
        new.parent.mkdir(parents=True, exist_ok=True)
        new.unlink(missing_ok=True)
        with suppress(OSError):  # not every file system has hard links
            return os.link(old, new)
    copy(old, folder, to)


def _move_in(folder: Location, name: str) -> None:
    if isinstance(folder, S3Path):
        _duplicate(folder, f"{STAGED}/{name}", name)
    else:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(folder / STAGED / name, folder / name)


def begin(
    folder: Location,
    live_id: str,
    manifest: dict[str, Any],
    footprint: Footprint,
    unlisted: Container[str],
) -> None:
    """Writes the journal. `unlisted` has the new version's files that its manifest leaves out."""
    present = Footprint(**read_json(folder / CLAIM)["footprint"]).present(folder)
    ours = [n for n in present if n != MANIFEST and not n.startswith((f"{STAGED}/", f"{RETIRED}/"))]
    staged, listed = {*staged_names(folder)}, manifest["checksums"]
    gone = [name for name in ours if name not in listed and name not in unlisted]
    retired = [*dict.fromkeys([*gone, *(name for name in ours if name in staged)])]
    journal = {"live": live_id, "retired": retired, "gone": gone, "manifest": manifest}
    write_json(folder / _JOURNAL, journal | {"footprint": asdict(footprint)}, indent=None)


def _retire(folder: Location, journal: dict[str, Any], owner_id: str) -> None:
    live, names = journal["live"], journal["retired"]

    def keep(name: str) -> None:
        with suppress(FileNotFoundError):  # it was lost, and the update has written it anew
            _duplicate(folder, name, f"{RETIRED}/{live}/{name}")

    for_each(keep, names, concurrency(folder))
    write_json(folder / RETIRED / f"{live}.json", names, indent=None)
    with claim.holding(folder, live, owner_id):
        saved, now = read_json(folder / CLAIM), time.time()
        versions = _unexpired(saved)
        saved |= {"id": journal["manifest"]["id"], "footprint": journal["footprint"]}
        write_json(folder / CLAIM, saved | {"retired": [*versions, {"id": live, "time": now}]})


def complete(folder: Location, owner_id: str) -> None:
    """Finishes the switch that the folder's journal describes, if there is one."""
    if not (journal := read_json(folder / _JOURNAL)):
        return
    new_id = journal["manifest"]["id"]
    if claim.claimed_id(folder) != new_id:
        _retire(folder, journal, owner_id)
    claim.wait_for_readers(folder)
    claim.check_held(folder, new_id, owner_id)
    # The data goes first, for readers that take no notice of dataset.json.
    names = staged_names(folder)
    for is_index in (False, True):
        own = [name for name in names if name.startswith(f"{OWN_FOLDER}/") == is_index]
        for_each(lambda name: _move_in(folder, name), own, concurrency(folder))
    delete(folder, journal["gone"])
    if isinstance(folder, Path):
        for parent in {(folder / name).parent for name in journal["gone"]} - {folder}:
            with suppress(OSError):
                os.removedirs(parent)
    with claim.holding(folder, new_id, owner_id):
        write_json(folder / MANIFEST, journal["manifest"])
    delete(folder, [_JOURNAL])
    discard_staged(folder)
    delete_expired(folder)


def _unexpired(saved: dict[str, Any]) -> list[dict[str, Any]]:
    return [own for own in saved.get("retired", ()) if own["time"] + KEPT_FOR_S > time.time()]


def delete_expired(folder: Location) -> None:
    """Deletes retired files past their time, unless a switch still needs the old version."""
    saved, tree = read_json(folder / CLAIM) or {}, folder / RETIRED
    if "retired" in saved and not (folder / _JOURNAL).exists():
        versions = tuple(own["id"] for own in _unexpired(saved))
        delete(tree, [name for name in names_under(tree) if not name.startswith(versions)])
        drop_empty_folders(tree)
