"""`train` on L with `device: cuda`, against a DataLoader with pinned memory and a side stream."""

import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

from feedrate.adapters.contract import GPU_DECODING, Settings
from speed.cells import CellFailed, Rival
from speed.data import Bench
from speed.ratios import Failure, Figure, Rates, Ratio, fastest, in_turns

_OURS = "`train` on L, to the GPU"
_WAYS: dict[str, Settings] = {
    _OURS: {},
    f"{_OURS}, the CPU decodes all": {GPU_DECODING: 0.0},
    f"{_OURS}, nvJPEG decodes all": {GPU_DECODING: 1.0},
}
_PEERS = {"torch": ("torch", 3), "dali": ("nvidia.dali", None)}  # its module, and our target


def _installed(module: str) -> bool:
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def _rates(bench: Bench, failures: dict[str, str]) -> dict[str, Rates]:
    """Of the cells that pass their check and every trial. The others go to `failures`."""
    cells = {name: ("feedrate", "tar", fixed) for name, fixed in _WAYS.items()}
    for loader, (module, _) in _PEERS.items():
        if _installed(module):
            cells |= {f"`{loader}` on {name}": (loader, name, {}) for name in ("files", "tar")}
        else:
            print(f"`{loader}` is skipped: {module} is not installed", file=sys.stderr)
    rivals = {}
    for name, (loader, format, fixed) in cells.items():
        folder = bench.converted(bench.table("L"), format)
        try:
            rivals[name] = Rival(bench, folder, loader, "train", fixed=fixed, device="cuda")
        except CellFailed as failure:
            failures[name] = str(failure)
            print(failure, file=sys.stderr)

    def rate(name: str) -> float:
        try:
            return 0 if name in failures else rivals[name]()
        except CellFailed as failure:
            failures[name] = str(failure)
            return 0

    rates = in_turns({name: partial(rate, name) for name in rivals}, bench.rounds)
    return {name: own for name, own in rates.items() if name not in failures}


def measure(bench: Bench) -> Iterator[Ratio | Figure | Failure]:
    failures: dict[str, str] = {}
    rates = _rates(bench, failures)
    yield from (Failure(name, reason) for name, reason in failures.items())
    yield from (Figure(name, own, "samples/s") for name, own in rates.items())
    for loader, (_, target) in _PEERS.items():
        if theirs := {name: own for name, own in rates.items() if name.startswith(f"`{loader}`")}:
            best = fastest(theirs)
            for way in (way for way in _WAYS if way in rates):
                yield Ratio(way, best, rates[way], rates[best], target if way == _OURS else None)
