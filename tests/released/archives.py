"""Unpacks what a release wrote. `make.py` says what an archive holds."""

import fcntl
import json
import os
import shutil
import tarfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(path.name.removesuffix(".tar.xz") for path in HERE.glob("*.tar.xz"))
# Datasets that leave their files in place, and outdirs, hold absolute paths under this one.
HOME = Path("/tmp/feedrate-fixtures")


@cache
def notes(release):
    """The archive's first member, which is cheap to read while tests are collected."""
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        return json.load(archive.extractfile(archive.next()))


def unpack(release, folder):
    with tarfile.open(HERE / f"{release}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@contextmanager
def empty_home():
    """`HOME`, for one process of this machine at a time.

    Rewriting the stored paths instead would test files that no release wrote.
    """
    lock = os.open(HOME.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if HOME.exists():  # left by a run that was killed
            shutil.rmtree(HOME)
        HOME.mkdir(mode=0o700)
        try:
            yield HOME
        finally:
            shutil.rmtree(HOME)
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # forked processes may still have the file open
        os.close(lock)


@contextmanager
def at_home(root, *names):
    """Puts these folders of an unpacked archive back where the release wrote them."""
    with empty_home():
        for name in names:
            shutil.copytree(root / name, HOME / name)
        yield HOME
