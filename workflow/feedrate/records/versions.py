"""Finds the files of one version of a dataset, whatever updates have followed it.

An update first keeps each file that it will replace or delete in `_feedrate/retired/<version>/`. It
then names that version in the claim, and only then changes the files. So a read was of the right
bytes if the claim is still the same after it. Otherwise it must be repeated at the new places.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from feedrate.errors import FeedrateError, quoted
from feedrate.records.filenames import CLAIM, RETIRED

# On S3 a look at the claim holds for this long, as an update waits longer before it changes a file.
CLAIM_HOLDS_S = 2.0


class Version:
    """`read` gives the bytes of a file, by its path or URL."""

    def __init__(self, folder: str, dataset_id: str, read: Callable[[str], bytes]) -> None:
        self._folder, self._id, self._read = folder, dataset_id, read
        self.remote = "://" in folder
        self.moved: dict[str, str] = {}  # a new dict after each update
        self._stamp: tuple[int, int] | None = None
        self._looked, self._latest = -math.inf, dataset_id

    def place(self, name: str) -> str:
        """Where the file is, from the dataset's folder."""
        return self.moved.get(name, name)

    def refresh(self, now: bool = False) -> dict[str, str]:
        """Gives `moved`. Raises if the dataset was converted anew."""
        started, stamp = time.time(), None
        if self.remote:
            if not now and 0 <= started - self._looked < CLAIM_HOLDS_S:
                return self.moved
        else:
            try:
                status = os.stat(f"{self._folder}/{CLAIM}")
            except (FileNotFoundError, NotADirectoryError):
                return self.moved
            if (stamp := (status.st_ino, status.st_mtime_ns)) == self._stamp and not now:
                return self.moved
        self._follow_claim()
        self._stamp, self._looked = stamp, started
        return self.moved

    def _follow_claim(self) -> None:
        path = f"{self._folder}/{CLAIM}"
        try:
            claim = json.loads(self._read(path))
            latest, retired = claim["id"], [version["id"] for version in claim.get("retired", ())]
        except (FileNotFoundError, NotADirectoryError):
            return
        except (ValueError, KeyError, TypeError):
            raise FeedrateError(f"{quoted(path)} is damaged. Run the pipeline again.") from None
        if latest == self._latest:
            return
        moved: dict[str, str] = {}
        try:
            for version in reversed(retired[retired.index(self._id) :]):
                names = json.loads(self._read(f"{self._folder}/{RETIRED}/{version}.json"))
                moved |= {name: f"{RETIRED}/{version}/{name}" for name in names}
        except (ValueError, FileNotFoundError):
            raise FeedrateError(
                f"{quoted(self._folder)} was converted anew while it was open. Open it again."
            ) from None
        self.moved, self._latest = moved, latest

    def linked(self, names: Iterable[str]) -> TemporaryDirectory[str]:
        """A folder with links to these files, for a library that must list them."""
        if self.remote:
            raise FeedrateError(
                f"{quoted(self._folder)} was updated while it was open, and on S3 its library "
                "reads only the newest version. Open it again."
            )
        view = TemporaryDirectory(prefix="feedrate-version-")
        for name in names:
            (link := Path(view.name, name)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(Path(self._folder, self.place(name)).absolute())
        return view
