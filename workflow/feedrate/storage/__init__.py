"""Where data is kept: a folder, or a prefix on S3. The functions here take either."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from feedrate.sequences import for_each, in_order
from feedrate.storage.s3path import SCHEME, S3Path
from feedrate.storage.zip_path import ZipPath

__all__ = ["AT_ONCE", "Location", "Readable", "S3Path", "ZipPath"]

Location = Path | S3Path
Readable = Location | ZipPath
AT_ONCE = 32  # requests in flight. One at a time would spend its life waiting for the network.


def locate(where: "str | os.PathLike[str] | S3Path") -> Location:
    if isinstance(where, str) and where.startswith(SCHEME):
        return S3Path.parse(where)
    return where if isinstance(where, S3Path) else Path(where)


def concurrency(location: Location) -> int:
    return AT_ONCE if isinstance(location, S3Path) else 1


def reach(location: Location) -> None:
    """Raise if its server is gone. Another library's error would not say so."""
    if isinstance(location, S3Path):
        location.reach()


def reading(path: Location) -> BinaryIO:
    """For a pass from start to end."""
    return path.open() if isinstance(path, S3Path) else open(path, "rb", buffering=1 << 20)


def read_range(path: Readable, offset: int, size: int) -> bytes:
    """Fewer bytes, if the file ends first."""
    if isinstance(path, S3Path):
        data = bytearray(size)
        count = path.read_into(offset, memoryview(data)).length
        return bytes(memoryview(data)[:count])
    with path.open() if isinstance(path, ZipPath) else open(path, "rb") as file:
        file.seek(offset)
        return file.read(size)


def size_of(path: Readable) -> int:
    return path.stat().st_size if isinstance(path, Path) else path.size()


def sizes(folder: Location, names: Sequence[str]) -> Iterator[int]:
    return in_order(lambda name: size_of(folder / name), names, concurrency(folder))


def names_under(folder: Location) -> Iterator[str]:
    """Every file, by its path from `folder`."""
    if isinstance(folder, S3Path):
        yield from (found.name for found in folder.objects() if found.name[-1:] not in ("", "/"))
        return
    for parent, _, names in os.walk(folder):
        prefix = "" if parent == str(folder) else os.path.relpath(parent, folder) + "/"
        yield from (prefix + name for name in names)


def delete(folder: Location, names: Iterable[str]) -> None:
    for_each(lambda n: (folder / n).unlink(missing_ok=True), names, concurrency(folder))


def drop_empty_folders(tree: Location) -> None:
    for parent, _, _ in () if isinstance(tree, S3Path) else os.walk(tree, topdown=False):
        with suppress(OSError):  # it holds someone else's file
            os.rmdir(parent)


def download(path: Readable, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(path, Path):
        with path.open() as original, open(target, "wb") as copy:
            shutil.copyfileobj(original, copy, 1 << 20)
    else:
        shutil.copyfile(path, target)


def alike(one: Location, other: Location) -> bool:
    """Whether they are on the same file system, or in the same bucket."""

    def storage(location: Location) -> int | str:
        if isinstance(location, S3Path):
            return location.bucket
        return next(path for path in (location, *location.parents) if path.exists()).stat().st_dev

    return storage(one) == storage(other)
