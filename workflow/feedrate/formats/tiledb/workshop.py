"""Where the library writes: in the array itself, or for one on S3, in a local stand-in."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from feedrate.durable import Stored, copy, measure
from feedrate.sequences import in_order
from feedrate.storage import Location, S3Path, concurrency, delete, download, names_under


def schema_files(array: Location) -> list[str]:
    return sorted(f"__schema/{n}" for n in names_under(array / "__schema") if n.startswith("__"))


@contextmanager
def workshop(array: Location) -> Iterator[Path]:
    if isinstance(array, Path):
        yield array
        return
    with tempfile.TemporaryDirectory(prefix="feedrate-tiledb-") as temporary:
        local = Path(temporary, "array")
        for name in schema_files(array):
            download(array / name, local / name)
            for folder in ("__commits", "__fragments"):
                (local / folder).mkdir(exist_ok=True)
        yield local


def keep(folder: Location, array: str, local: Path, pattern: str) -> list[Stored]:
    """Take the workshop's files that match into the dataset."""

    def take(path: Path) -> Stored:
        name = f"{array}/{path.relative_to(local)}"
        if isinstance(folder, Path):
            return measure(folder, name)
        stored = copy(path, folder, name)
        path.unlink()
        return stored

    paths = sorted(filter(Path.is_file, local.glob(pattern)))
    return [*in_order(take, paths, concurrency(folder))]


def drop_fragments(array: Location, start: str) -> None:
    """Those whose names have this start, their commits first."""
    for folder in ("__commits", "__fragments"):
        if isinstance(array, S3Path):
            delete(array / folder, [o.name for o in (array / folder).objects(start=start)])
            continue
        for path in (array / folder).glob(f"{start}*"):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
