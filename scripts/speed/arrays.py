"""The memory that huge arrays take to convert and to load, and the wait for their first batch."""

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import feedrate
from feedrate.bench.isolation import isolated
from feedrate.bench.timing.steps import consume
from speed import tokens
from speed.cells import CellFailed
from speed.data import Bench
from speed.patches import PATCH
from speed.ratios import Figure

_SIDE, _CHUNK, _WRITTEN, _LOADING_S = 100_000, 512, 400, 3.0
_FORMATS = ("existing", "tar", "zarr", "tiledb")


def _sparse_image(bench: Bench) -> Path:
    """40 GB of pixels, of which 1% are stored."""
    import zarr

    if not (path := bench.folder / "sparse.zarr").exists():
        shape, chunk = (_SIDE, _SIDE, 4), (_CHUNK, _CHUNK, 4)
        random, begun = np.random.default_rng(0), path.with_suffix(".begun")
        array = zarr.create_array(begun, shape=shape, dtype="u1", chunks=chunk, overwrite=True)
        for y, x in random.integers(_SIDE // _CHUNK, size=(_WRITTEN, 2)).tolist():
            array.blocks[y, x] = random.integers(64, size=chunk, dtype="u1")
        begun.rename(path)
    return path


def _converting(source: dict[str, Any], outdir: Path) -> float:
    """The peak of the pipeline's largest process, in MB."""
    settings = [f"source={source}", f"outdir={outdir}", f"formats={','.join(_FORMATS)}"]
    command = [sys.executable, "-m", "feedrate", "run", "convert", "--config", *settings]
    with open(log := outdir.with_suffix(".log"), "w") as file:
        run = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        _, status, usage = os.wait4(run.pid, 0)
    if status:
        raise CellFailed(f"the conversion failed: see {log}")
    return usage.ru_maxrss * 1024 / 1e6


def _loading(folder: Path, window: Any) -> tuple[float, float]:
    """The seconds until the first batch, once torch is imported; and the process's peak in MB."""
    make, start = feedrate.Loader, time.perf_counter()
    batches = map(consume, make(folder, batch_size=64, window=window))
    next(batches)
    first = time.perf_counter() - start
    while next(batches, None) and time.perf_counter() < start + _LOADING_S:
        pass
    return first, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def measure(bench: Bench) -> Iterator[Figure]:
    stream = {"path": str(tokens.stream(bench)), "dtype": "uint16", "window": tokens.WINDOW}
    image = {"path": str(_sparse_image(bench)), "window": [PATCH, PATCH], "fill_is_data": ["image"]}
    for name, source in (("sparse image", image), ("tokens", stream)):
        shutil.rmtree(outdir := bench.folder / "arrays-results", ignore_errors=True)
        yield Figure(f"{name}, converting", [_converting(source, outdir)], "MB", 1000)
        for format in _FORMATS:
            outcome = isolated(_loading, outdir / "data" / format, source["window"], timeout=300)
            if outcome.status != "ok":
                raise CellFailed(outcome.reason)
            yield Figure(f"{name}, {format}, first batch", [outcome.value[0]], "s", 1)
            yield Figure(f"{name}, {format}, loading", [outcome.value[1]], "MB", 1000)
        shutil.rmtree(outdir)
