"""Writing and indexing, against a plain copy and the formats' own libraries.

Every side has one core, as a part of a conversion has. It reads a warm source, and flushes all that
it wrote before the clock stops. The slow libraries get only the first samples of a dataset.
"""

import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from feedrate.dataset.convert import Conversion
from feedrate.records.shards import plan_shards
from feedrate.records.table import Table
from speed import writers
from speed.data import SAMPLES, Bench
from speed.ratios import Ratio, fastest, in_turns

_NAMES = {"tar": "tar", "tfrecord": "TFRecord", "recordio": "RecordIO", "zarr": "Zarr"}
_OF_A_COPY, _ZARR_OF_A_COPY, _OF_WEBDATASET = {"L": 0.8, "S": 0.4}, 0.6, {"L": 4, "S": 10}
_WEBDATASET = "`ShardWriter`, then `wds2idx`"
_ONE_BY_ONE, _IN_BATCHES = "the library, a sample a write", "the library, 1,024 samples a write"
_FEW, _SHARDS = 100, 10  # samples for TileDB one by one, and shards for webdataset
_PARTS, _TILEDB_ROUNDS = 8, 2


@contextmanager
def one_core() -> Iterator[None]:
    """For the threads that libraries have started, too."""

    def confine(cores: set[int]) -> None:
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    before = os.sched_getaffinity(0)
    confine({max(before)})
    try:
        yield
    finally:
        confine(before)


@dataclass
class _Race:
    table: Table
    folder: Path  # of the latest turn
    turns: Counter[str] = field(default_factory=Counter)

    def rate(self, write: Callable[[Path], int]) -> float:
        # The last files are only emptied: on ext4, deleting many slows the making of the next.
        for path in filter(Path.is_file, self.folder.rglob("*")):
            os.truncate(path, 0)
        self.folder = self.folder.with_name(str(int(self.folder.name) + 1))
        self.folder.mkdir(parents=True)
        os.sync()
        start = time.perf_counter()
        return write(self.folder) / (time.perf_counter() - start)

    def copy(self, write: Callable[[Path], int]) -> float:
        rate = self.rate(write)
        if (self.folder / "copy").stat().st_size != self.table.bytes:
            raise SystemExit("the plain copy is not whole")
        return rate

    def ours(self, format: str) -> float:
        """After the clock has stopped, another of the copy's parts is verified in each round."""

        def write(folder: Path) -> int:
            table = Table(self.table.path, self.table.root)
            conversion = Conversion.prepare(table, format, folder / "data", folder / "work")
            conversion.write_part()
            conversion.write_indices()
            return len(table)

        rate = self.rate(write)
        Conversion(self.table, self.folder / "work").verify_part(
            self.turns[format] % _PARTS, _PARTS
        )
        self.turns[format] += 1
        return rate


def rivals(table: Table, folder: Path) -> dict[str, Callable[[], float]]:
    for library in ("tiledb", "wds2idx", "webdataset", "zarr"):
        import_module(library)
    shutil.rmtree(folder, ignore_errors=True)
    race, files = _Race(table, folder / "0"), writers.files_of(table)
    largest, a_shard = table.largest(table.schema.payloads[0]), len(plan_shards(table, None)[0])
    buffered = partial(writers.buffered_copy, files, largest)
    race.copy(buffered)  # warms the source
    peers = {
        _WEBDATASET: partial(writers.indexed_webdataset, files[: _SHARDS * a_shard], a_shard),
        _ONE_BY_ONE: partial(writers.tiledb_writer, files[:_FEW], 1),
        _IN_BATCHES: partial(writers.tiledb_writer, files[: len(files) // 4 + 1], 1024),
    }
    return {
        "a plain copy, buffered": partial(race.copy, buffered),
        "a plain copy, by sendfile": partial(
            race.copy, partial(writers.sendfile_copy, files, largest)
        ),
        **{format: partial(race.ours, format) for format in (*_NAMES, "tiledb")},
        **{name: partial(race.rate, write) for name, write in peers.items()},
    }


def measure(bench: Bench) -> Iterator[Ratio]:
    folder = bench.folder / "written"
    for size in SAMPLES:
        table = bench.table(size)
        with one_core():
            everyone = rivals(table, folder)
            slow = {name: everyone.pop(name) for name in ("tiledb", _ONE_BY_ONE, _IN_BATCHES)}
            rates = in_turns(everyone, bench.rounds)
            rates |= in_turns(slow, min(bench.rounds, _TILEDB_ROUNDS))
        shutil.rmtree(folder)
        copy = fastest({name: own for name, own in rates.items() if "plain copy" in name})
        for format, name in _NAMES.items():
            target = _ZARR_OF_A_COPY if format == "zarr" else _OF_A_COPY[size]
            yield Ratio(f"write {name}, {size}", copy, rates[format], rates[copy], target)
        theirs = rates[_WEBDATASET]
        yield Ratio(f"write tar, {size}", _WEBDATASET, rates["tar"], theirs, _OF_WEBDATASET[size])
        for peer, wanted in ((_ONE_BY_ONE, 2), (_IN_BATCHES, None)):
            yield Ratio(f"write TileDB, {size}", peer, rates["tiledb"], rates[peer], wanted)
