"""CRS4's Cassandra plugin as DALI's reader, on a table that feedrate wrote."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import feedrate
from feedrate.dataset.manifest import Manifest
from feedrate.formats.cassandra.rows import load_keys
from feedrate.storage.cassandra_table import KeyedTable, key_texts
from speed.cells import CellFailed
from speed.handwritten import at_its_best, steady_rate

LIBRARY = Path(sys.prefix, "crs4", "libcrs4cassandra.so")  # from scripts/install-crs4
_BATCH, _SECONDS = 128, 3
_WAYS = {
    "as it advises": {"prefetch_buffers": 16, "io_threads": 8, "ooo": True, "slow_start": 4},
    "16 batches": {"prefetch_buffers": 16, "io_threads": 2, "ooo": True},
    "4 batches": {"prefetch_buffers": 4, "io_threads": 2},
    "4 batches, 1 thread": {"prefetch_buffers": 4, "io_threads": 1, "copy_threads": 1},
}


def _outputs(folder: Path, **settings: Any) -> Iterator[Any]:
    """The samples and the labels of each batch, without end."""
    from nvidia.dali import Pipeline, fn, plugin_manager

    plugin_manager.load_library(str(LIBRARY))
    manifest = Manifest.load(folder)
    url = KeyedTable.of_layout(manifest.layout).url
    with Pipeline(_BATCH, num_threads=2, device_id=None) as pipeline:
        rows = fn.crs4.cassandra(
            cassandra_ips=[url.host],
            cassandra_port=url.port,
            table=f"{url.keyspace}.{url.table}",
            id_col="id",
            label_col="label",
            data_col="data",
            username="",
            password="",
            source_uuids=key_texts(load_keys(manifest, "train")),
            shuffle_every_epoch=True,
            **settings,
        )
        pipeline.set_outputs(*rows)
    while True:
        yield pipeline.run()


def _batches(folder: Path, **settings: Any) -> Iterator[dict[str, Any]]:
    for samples, _ in _outputs(folder, **settings):
        yield {"data": [np.asarray(sample) for sample in samples]}


def _reads_every_record(folder: Path) -> bool:
    """It fills an epoch's last batch with copies of the last sample."""
    wanted = Counter(
        pair
        for batch in feedrate.Loader(folder, workload="raw")
        for pair in zip(map(bytes, batch["image"]), batch["label"].tolist(), strict=True)
    )
    found = (
        (np.asarray(sample).tobytes(), np.asarray(label).item())
        for samples, labels in _outputs(folder)
        for sample, label in zip(samples, labels, strict=True)
    )
    return Counter(next(found) for _ in range(wanted.total())) == wanted


def _run(folder: Path, *arguments: object) -> str:
    """In a process that finds the plugin's DALI before ours."""
    path = os.pathsep.join([str(LIBRARY.parent), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-P", "-m", __name__, *map(str, (folder, *arguments))]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=300
    )
    if done.returncode:
        raise CellFailed(f"CRS4's plugin: {done.stderr[-2000:]}")
    return done.stdout


def rival(folder: Path) -> Callable[[], float]:
    _run(folder)
    ways = {way: way for way in _WAYS}
    return at_its_best("crs4", ways, _SECONDS, lambda *given: float(_run(folder, *given)))


def _main(folder: str, way: str = "", seconds: str = "") -> None:
    if way:
        print(steady_rate(partial(_batches, Path(folder), **_WAYS[way]), float(seconds)))
    elif not _reads_every_record(Path(folder)):
        sys.exit("it delivered other records")


if __name__ == "__main__":
    _main(*sys.argv[1:])
