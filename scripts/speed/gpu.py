"""`train` on L with `device: cuda`, against a DataLoader with pinned memory and a side stream."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

from feedrate.loaders.contract import GPU_DECODING
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, fastest, in_turns


def measure(bench: Bench) -> Iterator[Ratio]:
    folders = {name: bench.converted(bench.table("L"), name) for name in ("files", "tar")}
    peers = {
        f"`{loader}` on {name}": Rival(bench, folder, loader, "train", device="cuda")
        for name, folder in folders.items()
        for loader in ("torch", "dali")
        if loader == "torch" or (find_spec("nvidia") and find_spec("nvidia.dali"))
    }
    ours = Rival(bench, folders["tar"], "feedrate", "train", device="cuda")
    ways: dict[str, Callable[[], float]] = {"": ours}
    for share, how in ((0.0, ", the CPU decodes all"), (1.0, ", nvJPEG decodes all")):
        if GPU_DECODING in ours.settings:
            ways[how] = partial(ours.changed, {GPU_DECODING: share})
    rates = in_turns({**peers, **ways}, bench.rounds)
    for loader, target in (("torch", 3), ("dali", None)):
        if own := {name: rates[name] for name in peers if loader in name}:
            best = fastest(own)
            for how in ways:
                what = f"`train` on L, to the GPU{how}"
                yield Ratio(what, best, rates[how], rates[best], None if how else target)
