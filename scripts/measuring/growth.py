"""Converts many photos, adds 1% again and again, and then reads the copies beside new ones."""

import argparse
import io
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image, ImageOps

import feedrate
from feedrate.bench.timing import cache
from feedrate.bench.timing.steps import consume

_FORMATS, _CLASSES = ("tar", "tfrecord", "recordio", "zarr", "tiledb"), 100
_SHORT_SIDE = 256


def _shrunk(photo: Path) -> bytes:
    """At full size, the source and its ten copies would take 180 GB."""
    picture = ImageOps.cover(Image.open(photo).convert("RGB"), (_SHORT_SIDE, _SHORT_SIDE))
    picture.save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _add(source: Path, photos: list[bytes], numbers: range) -> None:
    """Each ends with its own number, so that no two are the same."""
    for n in numbers:
        (folder := source / f"class{n % _CLASSES}").mkdir(parents=True, exist_ok=True)
        (folder / f"{n}.jpg").write_bytes(photos[n % len(photos)] + b"%d" % n)
    os.sync()


def _files(folder: Path) -> dict[tuple[int, int], int]:
    """Sizes by inode and date. A file that was only moved or linked is the same."""
    found = (path.stat() for path in folder.rglob("*") if path.is_file())
    return {(status.st_ino, status.st_mtime_ns): status.st_size for status in found}


def _convert(source: Path, outdir: Path) -> tuple[float, dict[str, int]]:
    """The seconds that the command took, and the bytes that it wrote for each format."""
    settings = [f"source={source}", f"outdir={outdir}", f"formats={','.join(_FORMATS)}"]
    before, start = _files(outdir), time.perf_counter()
    command = [sys.executable, "-m", "feedrate", "run", "convert", "--config", *settings]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise SystemExit(done.stderr)
    seconds = time.perf_counter() - start
    now = {format: _files(outdir / "data" / format).items() for format in _FORMATS}
    return seconds, {f: sum(size for key, size in now[f] if key not in before) for f in now}


def _rate(folder: Path, is_cold: bool) -> float:
    dataset = feedrate.open(folder)
    (cache.evict if is_cold else cache.warm)(dataset.data_files(np.arange(len(dataset))))
    start = time.perf_counter()
    loader = feedrate.Loader(folder, workload="raw")
    samples = sum(size for _ in range(1 if is_cold else 3) for size in map(consume, loader))
    return samples / (time.perf_counter() - start)


def _compare(grown: Path, fresh: Path, turns: int) -> None:
    for format in _FORMATS:
        folders = [outdir / "data" / format for outdir in (grown, fresh)]
        shards = [len(feedrate.open(folder).shards) for folder in folders]
        ratios = []
        for is_cold in (False, True):
            orders = (folders[:: -1 if turn % 2 else 1] for turn in range(turns))
            rounds = ({folder: _rate(folder, is_cold) for folder in order} for order in orders)
            ratios.append(median(rates[folders[0]] / rates[folders[1]] for rates in rounds))
        print(
            "{}: {} shards against {}; {:.2f}× warm, {:.2f}× cold".format(format, *shards, *ratios)
        )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/measure growth", description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("folder", type=Path, help="a new one, for the source and the copies")
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--turns", type=int, default=5, help="at reading; 0 leaves that out")
    asked = parser.parse_args()
    paths = (path for path in asked.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    photos, count = [_shrunk(path) for path in sorted(paths)], asked.samples
    source, grown, fresh = (asked.folder / name for name in ("source", "grown", "fresh"))
    asked.folder.mkdir(parents=True)
    _add(source, photos, range(count))
    first_s, first = _convert(source, grown)
    print(
        f"first: {first_s:.1f} s, {first['tar'] / count / 1e3:.0f} KB a sample in tar", flush=True
    )
    for number in range(1, asked.rounds + 1):
        _add(source, photos, range(count, count := count + asked.samples // 100))
        seconds, written = _convert(source, grown)
        shares = ", ".join(f"{format} {written[format] / first[format]:.1%}" for format in first)
        print(f"{number}: {seconds:.1f} s, {seconds / first_s:.1%}; bytes: {shares}", flush=True)
    if asked.turns:
        _convert(source, fresh)
        _compare(grown, fresh, asked.turns)
    shutil.rmtree(asked.folder)


if __name__ == "__main__":
    main()
