"""A short lock on a folder or an S3 prefix, which holds between machines."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from feedrate.errors import FeedrateError, quoted
from feedrate.storage import Location, S3Path

LOCK = ".lock"  # the start of a lock file's name
_PATIENCE_S, _LONGEST_WAIT_S = 30.0, 2.0
_JITTER = random.SystemRandom()


def _try_on_disk(path: Path, holder: str) -> Path | None:
    """O_EXCL is atomic on NFS too, since version 3, and needs no lock daemon."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(path, "x") as file:
            file.write(holder)
    except FileExistsError:
        with suppress(FileNotFoundError):
            if path.read_text() == holder:
                return None
        return path
    except OSError:
        path.unlink(missing_ok=True)  # on a full disk it would name no holder
        raise
    return None


def _try_on_s3(path: S3Path) -> S3Path | None:
    """Each writes an object of its own, then lists: the later of two must see the earlier.

    A conditional PUT is not enough. SeaweedFS tests the condition and then writes, so that
    several writers at once all succeed.
    """
    path.call("put_object", Key=path.key, Body=b"")
    others = [found.name for found in path.parent.objects(LOCK) if found.name != path.name]
    if not others:
        return None
    path.unlink()
    return path.parent / others[0]


@contextmanager
def locked(folder: Location, holder: str) -> Iterator[None]:
    """A lock that a killed process left is taken over by the next with the same `holder`."""
    path = folder / (f"{LOCK}-{holder}" if isinstance(folder, S3Path) else LOCK)
    deadline, wait = time.monotonic() + _PATIENCE_S, 0.02
    while other := _try_on_s3(path) if isinstance(path, S3Path) else _try_on_disk(path, holder):
        if time.monotonic() > deadline:
            raise FeedrateError(
                f"another run holds the lock {quoted(other)}. If that run was killed, delete it."
            )
        time.sleep(_JITTER.uniform(0, wait))
        wait = min(2 * wait, _LONGEST_WAIT_S)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
