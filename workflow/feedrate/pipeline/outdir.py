"""Where everything is in an outdir, and which of it is ours."""

import errno
import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedrate.dataset.claim import Owner, claimed_id
from feedrate.durable import measure, read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import format_names, plugin_of
from feedrate.report.wording import CONTACT_SHEET as CONTACT_SHEET
from feedrate.storage import Location

FINAL, DIAGNOSE, PROFILE = "final", "diagnose", "profile"
WRITE, WRITES = "write", "writes.csv"
RELIST = "stale"  # in the listing's folder, once the scan has refused what is listed
TABLE, SKIPPED = "samples.parquet", "skipped.csv"
SUMMARY, RECOMMENDATION, LOADER = "summary.csv", "recommendation.json", "loader.py"
REPORT, MARKDOWN = "report.html", "report.md"
# 524 is the kernel's own ENOTSUPP, which has no name in Python. Cray DVS passes it on.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524)


def trials_name(format: str) -> str:
    return f"benchmarks/{format}/trials.csv"


def clear_other_receipts(receipt: Path) -> None:
    """Receipts with other tokens describe what this job is about to replace."""
    token = receipt.name.partition(".")[0]
    for other in receipt.parent.glob("*"):
        if not other.name.lstrip(".").startswith(f"{token}."):
            other.unlink(missing_ok=True)


def dataset_folders(locations: Iterable[Location]) -> list[Location]:
    """Each of our formats' folders, and those of plugins and variants that were made there."""
    folders = [location / name for location in locations for name in format_names()]
    local = [folder for folder in folders if isinstance(folder, Path)]
    variants = (path for folder in local for path in folder.parent.glob(f"{folder.name}-*"))
    plugins = (folder for folder in local if plugin_of(folder.name))
    usual = (folder for folder in folders if not plugin_of(folder.name))
    return [*usual, *filter(claimed_id, (*plugins, *variants))]


_OUTPUTS = [
    TABLE,
    SKIPPED,
    SUMMARY,
    RECOMMENDATION,
    LOADER,
    REPORT,
    MARKDOWN,
    CONTACT_SHEET,
    WRITES,
]
_OUTPUTS += map(trials_name, [*format_names(), FINAL, DIAGNOSE])


@dataclass
class Outdir:
    path: Path

    def __post_init__(self) -> None:
        self.state = self.path / ".feedrate"  # everything that the user need not look at
        self.settings = self.state / "settings.json"
        self.plan = self.state / "plan.json"
        self.listing = self.state / "listing"
        self.known = self.state / "known_payloads.npy"  # spares the next scan reading them
        self.conversions = self.state / "conversions"
        self.loaders = self.state / "loaders.json"  # `feedrate loader` needs it and the summary
        self.errors = self.state / "errors"  # a file for each job that failed
        self.messages = self.state / "said"  # what jobs print, for the run to relay
        self.cache_memory = self.state / "cache_memory.json"  # as the first timed job found it

    def error(self, receipt: Path) -> Path:
        return self.errors / f"{receipt.parent.name}.{receipt.stem}"

    def receipts(self, step: str) -> Path:
        return self.state / "receipts" / step

    def log(self, name: str) -> str:
        return str(self.state / "logs" / f"{name}.log")

    def demo(self, seed: int) -> Path:
        return self.state / f"demo-{seed}"

    def recoded(self, encoding: str) -> Path:
        """Where the images are staged for the variants that store them in this way."""
        return self.state / "recoded" / encoding

    def note_provenance(self, dataset_id: str, copy: str, provenance: Any) -> None:
        """Each copy has a file of its own, as their jobs write at the same time."""
        write_json(self.state / "provenance" / f"{dataset_id}.{copy}.json", provenance)

    def provenance(self, dataset_id: str) -> Any:
        """What a dataset was last made from, or None if this outdir did not make it."""
        paths = [*(self.state / "provenance").glob(f"{dataset_id}.*.json")] if dataset_id else []
        return read_json(max(paths, key=os.path.getmtime)) if paths else None

    def prepared_at(self, dataset_id: str) -> float:
        return max(map(os.path.getmtime, (self.state / "provenance").glob(f"{dataset_id}.*.json")))

    def create_id(self) -> None:
        """Claims name their outdir by a random id, which stays the same when it is moved."""
        if not read_json(self.state / "id.json"):
            write_json(self.state / "id.json", secrets.token_hex(8))

    def owner(self, overwrite: bool) -> Owner:
        own_id = read_json(self.state / "id.json") or ""
        return Owner(own_id, lambda dataset_id: bool(self.provenance(dataset_id)), overwrite)

    def written_folders(self, locations: Iterable[Location]) -> list[Path]:
        datasets = [folder for folder in dataset_folders(locations) if isinstance(folder, Path)]
        own = (self.state, self.path / "benchmarks", self.path / PROFILE)
        return [folder.resolve() for folder in (*own, *datasets)]

    def _mark(self, name: str) -> Path:
        return self.state / "ours" / name.replace("/", ".")

    def output(self, name: str) -> Path:
        """The path to write one of our outputs to. From now on it counts as ours."""
        self._mark(name).parent.mkdir(parents=True, exist_ok=True)
        self._mark(name).write_text("")
        return self.path / name

    def seal(self, *names: str) -> None:
        """Note the outputs as they are now, so that a later edit can be told."""
        for name in names:
            self._mark(name).write_text(measure(self.path, name).checksum)

    def keep_edits(self) -> Iterator[tuple[Path, Path]]:
        """Copy aside each output that the user has changed, since a run may write it anew."""
        for name in _OUTPUTS:
            path = self.path / name
            sealed = path.is_file() and self._mark(name).read_text()
            if sealed and (now := measure(self.path, name).checksum) != sealed:
                copy = path.with_stem(f"{path.stem}.edited-{now[:8]}")
                if not copy.exists():
                    shutil.copyfile(path, copy)
                self.seal(name)
                yield path, copy

    def refuse_foreign(self) -> None:
        """Snakemake deletes a rule's outputs before it runs, so this must come first."""
        for name in _OUTPUTS:
            if os.path.lexists(self.path / name) and not self._mark(name).exists():
                raise FeedrateError(
                    f"{quoted(self.path / name)} exists, and feedrate did not make it. "
                    "Move it away, or choose another outdir."
                )

    def lock(self, name: str, shared: bool = False, busy: Callable[[], None] | None = None) -> int:
        """Held until the descriptor closes, so a killed run leaves no lock behind.

        If someone else holds it, `busy` is called before the wait.
        """
        self.state.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.state / f"{name}.lock", os.O_RDWR | os.O_CREAT, 0o666)
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if busy:
                busy()
            fcntl.flock(descriptor, mode)
        except OSError as error:  # some network file systems have no locks
            if error.errno not in _NO_LOCKS:
                raise
        return descriptor
