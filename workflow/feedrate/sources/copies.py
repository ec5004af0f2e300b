"""A local folder for a source on S3 or in a zip file, as the readers' libraries need files."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from feedrate import console, limits
from feedrate.containers.hidden_files import is_hidden
from feedrate.errors import FeedrateError, quoted
from feedrate.sequences import for_each
from feedrate.sources.listing import walk
from feedrate.sources.split_folders import surely_splits
from feedrate.storage import AT_ONCE, Location, S3Path, ZipPath, download

_ZIP_RATIO, _ZIP_ALLOWANCE = 200, 1 << 30  # up to that size, any ratio passes


def is_zip(path: object) -> bool:
    """By its name, as NumPy's .npz and Excel's workbooks are zip files too."""
    named = isinstance(path, Path | S3Path) and path.name.lower().endswith(".zip")
    return named and not (isinstance(path, Path) and path.is_dir())


def is_file(path: Location) -> bool:
    if isinstance(path, S3Path):
        return bool(path.key) and next(path.objects(page=1), None) is None and path.exists()
    return path.is_file()


def folder_in_zip(path: Path) -> ZipPath:
    """The one folder that it holds, or else its top."""
    top = ZipPath.of(path)
    files, folders = ([name for name in own if not is_hidden(name)] for own in top.children())
    return (
        top / folders[0] if len(folders) == 1 and not files and not surely_splits(folders) else top
    )


def download_source(source: S3Path, wanted: Callable[[str], bool], folder: Path) -> Path:
    if is_file(source):
        download(source, folder / source.name)
        return folder / source.name
    paths = (e.path for e in walk(source) if not e.path.endswith("/") and (e.size or not e.skip))
    folder.mkdir(parents=True)
    for_each(lambda p: download(source / p, folder / p), filter(wanted, paths), AT_ONCE)
    return folder


def unzip(path: Path, folder: Path, wanted: Callable[[str], bool] = bool) -> list[str]:
    """Gives the links in it, which are not made."""
    top = folder_in_zip(path)
    members = [(name, is_link) for name, is_link in top.members() if wanted(name)]
    files = [name for name, is_link in members if not is_link and not name.endswith("/")]
    folder.mkdir(parents=True, exist_ok=True)
    _check_room(path, sum((top / name).size() for name in files), folder)
    for name, _ in members:
        if name.count("/") > limits.NESTING:
            raise FeedrateError(f"{quoted(path)} has folders {limits.TOO_DEEP}.")
    try:
        for name in (name for name, _ in members if name.endswith("/")):
            (folder / name).mkdir(parents=True, exist_ok=True)
        for name in files:
            download(top / name, folder / name)
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise FeedrateError(f"{quoted(path)} has a file and a folder of one name.") from None
    return [name for name, is_link in members if is_link]


def _check_room(path: Path, size: int, folder: Path) -> None:
    unpacks = f"{quoted(path)} unpacks to {console.size(size)}"
    if size > max(_ZIP_ALLOWANCE, _ZIP_RATIO * os.path.getsize(path)):
        raise FeedrateError(
            f"{unpacks}, past the limit of {_ZIP_RATIO} times its size. If it is real data, "
            "unpack it first."
        )
    if size > (free := shutil.disk_usage(folder).free):
        raise FeedrateError(
            f"{unpacks}, and {quoted(folder)} has {console.size(free)} free. Choose another outdir."
        )
