"""The datasets L and S, made once and converted when first asked for."""

import io
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, cycle, islice
from pathlib import Path

import numpy as np
from PIL import Image

from feedrate.dataset.convert import Conversion
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.records.filenames import MANIFEST
from feedrate.records.table import Table
from feedrate.sources.scan.list_folder import list_folder
from feedrate.sources.scan.parts import join_parts

SAMPLES = {"L": 5_000, "S": 50_000}
_CLASSES, _SMALL_BYTES = 100, 2048


def _large(photos: Path) -> Iterator[bytes]:
    """The photos again and again. Bytes after a JPEG's end make each file differ."""
    paths = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"{photos} has no JPEG files")
    for number, path in enumerate(cycle(paths)):
        yield path.read_bytes() + b"%08d" % number


def _small(photos: Path) -> Iterator[bytes]:
    """A thumbnail, filled up with noise so that it compresses no better than a photo."""
    random, thumbnails = np.random.default_rng(0), []
    for data in islice(_large(photos), _CLASSES):
        picture = Image.open(io.BytesIO(data)).convert("RGB").resize((24, 24))
        Image.fromarray(np.asarray(picture)).save(file := io.BytesIO(), "JPEG")
        thumbnails.append(file.getvalue())
    for thumbnail in cycle(thumbnails):
        yield thumbnail + random.bytes(_SMALL_BYTES - len(thumbnail))


@dataclass(frozen=True)
class Bench:
    photos: Path
    folder: Path
    rounds: int
    scale: float
    tuning_s: float = 30  # enough to try every value of every setting

    def once(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` has filled, now or in an earlier run."""
        folder = self.folder / f"{name}-x{self.scale:g}"
        if not (folder / ".whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            make(folder)
            (folder / ".whole").touch()
        return folder

    def table(self, size: str) -> Table:
        """Of the loose files of L or S, which are in its `root`."""

        def make(folder: Path) -> None:
            made = (_large if size == "L" else _small)(self.photos)
            for number, data in zip(count(), islice(made, int(SAMPLES[size] * self.scale))):
                path = folder / f"source/{number % _CLASSES:03d}/{number:06d}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            inventory = list_folder(folder / "source", folder / "scan")
            join_parts(inventory, 0, folder / "samples.parquet", folder / "skipped.csv")

        folder = self.once(size, make)
        return Table(folder / "samples.parquet", folder / "source")

    def converted(
        self, table: Table, format: str, variant: str = "", options: Options = DEFAULTS
    ) -> Path:
        """A verified copy, beside its table."""
        assert isinstance(table.path, Path)
        name = f"{format}-{variant}" if variant else format
        folder, work = table.path.parent / "data" / name, table.path.parent / "work" / name
        if not (folder / MANIFEST).exists():
            conversion = Conversion.prepare(table, format, folder, work, options=options)
            conversion.write_part()
            conversion.write_indices()
            conversion.finish()
        return folder
