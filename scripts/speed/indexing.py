"""`feedrate index` against DALI's tools, on five shards that the formats' own libraries wrote.

Every side has one core and warm shards. The targets leave out Python's start and the imports on
both sides, since those do not grow with the data. The further rows count them: one command of ours,
and one of theirs for each shard. Only ours checks the CRCs and flushes its indices.
"""

import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

from feedrate.sources.index_command import index_all
from speed import writers
from speed.data import SAMPLES, Bench
from speed.ratios import Ratio, in_turns
from speed.writing import one_core

_SHARDS = 5
_BIN = Path(sys.executable).parent


def _tfrecord2idx(shard: Path, index: Path) -> None:
    """It is a script with no function. With TensorFlow installed, it would import that."""
    arguments, sys.argv = sys.argv, ["", str(shard), str(index)]
    try:
        runpy.run_path(str(_BIN / "tfrecord2idx"))
    finally:
        sys.argv = arguments


def _command(name: str, *arguments: object) -> None:
    subprocess.run([_BIN / name, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def _ours(shards: list[Path]) -> None:
    for line, is_problem in index_all(shards):
        if is_problem:
            raise SystemExit(line)


def _each(tool: Callable[[Path, Path], None], shards: list[Path]) -> None:
    for shard in shards:
        tool(shard, shard.with_suffix(".idx"))


def _rates(
    sides: dict[str, Callable[[], None]], shards: list[Path], samples: int, rounds: int
) -> dict[str, list[float]]:
    made = set()

    def rate(side: Callable[[], None]) -> float:
        start = time.perf_counter()
        side()
        seconds = time.perf_counter() - start
        made.add(tuple(shard.with_suffix(".idx").read_bytes() for shard in shards))
        for pattern in ("*.idx", "*.json"):
            for index in shards[0].parent.glob(pattern):
                index.unlink()
        return samples / seconds

    rivals = {name: partial(rate, side) for name, side in sides.items()}
    with one_core():
        in_turns(rivals, 1)  # warms the shards and the imports
        rates = in_turns(rivals, rounds)
    if len(made) > 1:
        raise SystemExit(f"the indices of {shards[0].parent} differ from those of DALI's tool")
    return rates


def measure(bench: Bench) -> Iterator[Ratio]:
    kinds = (
        ("tar", writers.shard_writer, "wds2idx", writers.wds2idx),
        ("TFRecord", writers.tfrecord_writer, "tfrecord2idx", _tfrecord2idx),
    )
    for (name, write, peer, tool), size in product(kinds, SAMPLES):
        files = writers.files_of(bench.table(size))
        folder = bench.once(
            f"{size}-foreign-{name}", partial(write, files, -(-len(files) // _SHARDS))
        )
        shards = sorted(folder.glob(f"*.{name.lower()}"))
        sides: dict[str, Callable[[], None]] = {
            "ours": partial(_ours, shards),
            "theirs": partial(_each, tool, shards),
            "our command": partial(_command, "feedrate", "index", *shards),
            "their command": partial(_each, partial(_command, peer), shards),
        }
        rates, what = _rates(sides, shards, len(files), bench.rounds), f"index {name}, {size}"
        yield Ratio(what, f"`{peer}`", rates["ours"], rates["theirs"], 3)
        commands = (rates["our command"], rates["their command"])
        yield Ratio(f"{what}, with Python's start", f"`{peer}`", *commands)
