"""Opens a million samples and takes the first batch, in a process that has done its imports."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from feedrate.durable import checksum
from feedrate.records.fields import LABEL, Field, Schema
from feedrate.records.table import Origin, Row, Table, write_table
from speed.data import Bench
from speed.ratios import Figure

_SAMPLES = 1_000_000
# Private memory is anonymous memory. The index is mapped, so all ranks of a node share it.
_OPENING = """
import re, sys, time
from pathlib import Path
from feedrate import Loader

def private():
    return 1024 * int(re.search(r"RssAnon:\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

before, start = private(), time.perf_counter()
loader = Loader(sys.argv[1])
batch = next(batches := iter(loader))
seconds = time.perf_counter() - start
time.sleep(1)  # so that the batches under way are counted
assert len(batch["image"]) == 128
print(seconds, private() - before)
"""


def _table(bench: Bench) -> Table:
    """One small JPEG under a million names."""
    small = bench.table("S")
    assert isinstance(small.root, Path)
    path = next(small.rows()).values["image"].path
    data = (small.root / path.decode()).read_bytes()
    origin = Origin(path, 0, end := data.index(b"\xff\xd9") + 2, checksum(data[:end]), "jpeg")
    schema = Schema((Field("image", "bytes", media=("jpeg",)), Field(LABEL, "int")))
    rows = (
        Row(f"{n:07d}.jpg", "train", n, {"image": origin, LABEL: n % 1000})
        for n in range(int(_SAMPLES * bench.scale))
    )
    folder = bench.once("million", lambda to: write_table(to / "samples.parquet", schema, rows))
    return Table(folder / "samples.parquet", small.root)


def _opened(folder: Path) -> list[float]:
    told = subprocess.check_output([sys.executable, "-c", _OPENING, folder])
    return [*map(float, told.split())]


def measure(bench: Bench) -> Iterator[Figure]:
    table, few = _table(bench), bench.table("S")
    found = [_opened(bench.converted(table, "tfrecord")) for _ in range(bench.rounds)]
    # Both have the same batches under way, which the difference leaves out.
    _, fixed = _opened(bench.converted(few, "tfrecord"))
    each = [(private - fixed) / (len(table) - len(few)) for _, private in found]
    what = f"open {len(table):,} samples"
    yield Figure(f"{what}: the first `train` batch", [seconds for seconds, _ in found], "s", 1)
    yield Figure(f"{what}: private memory for each", each, "bytes", 64)
    yield Figure(f"{what}: in all, with its batches", [n / 1e6 for _, n in found], "MB")
