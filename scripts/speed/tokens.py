"""Shuffled runs of 1,024 tokens from a billion, against a NumPy memory map under a DataLoader."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import machine
from speed.data import Bench
from speed.handwritten import at_its_best, converted, ours, under_data_loader
from speed.ratios import Ratio, in_turns

WINDOW, _BATCH, _PIECE, _SECONDS = 1024, 128, 10**7, 2.0


def stream(bench: Bench) -> Path:
    if not (path := bench.folder / "tokens" / "train.bin").exists():
        path.parent.mkdir(exist_ok=True)
        random = np.random.default_rng(0)
        with open(path.with_suffix(".begun"), "wb") as file:
            for _ in range(max(1, int(100 * bench.scale))):
                random.integers(50_257, size=_PIECE, dtype="<u2").tofile(file)
        path.with_suffix(".begun").rename(path)
    return path


class _Runs:
    """Takes one index, or those of a batch."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, path.stat().st_size // 2 // WINDOW

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _rows(self) -> Any:
        return np.asarray(np.memmap(self._path, "<u2", "r", shape=(self._count, WINDOW)))

    def __getitem__(self, index: Any) -> Any:
        import torch

        return torch.from_numpy(self._rows[index].astype(np.int64))


def measure(bench: Bench) -> Iterator[Ratio]:
    path, cores = stream(bench), machine.cores()
    folder = converted(
        path, "existing", bench.folder / "tokens-data", dtype="uint16", window=WINDOW
    )
    loader = ours(folder, batch_size=_BATCH, window=WINDOW)
    rivals = {"ours": at_its_best("ours", {"defaults": loader}, _SECONDS)}
    for name, gathers in (("a run at a time", False), ("one gather a batch", True)):
        make = partial(under_data_loader, _Runs(path), _BATCH, gathers=gathers)
        ways = {f"{n} workers": partial(make, n) for n in (0, cores, 2 * cores)}
        rivals[name] = at_its_best(name, ways, _SECONDS)
    rates = {n: [WINDOW * r for r in own] for n, own in in_turns(rivals, bench.rounds).items()}
    for name in [*rivals][1:]:
        yield Ratio("tokens/s", f"a memory map, {name}", rates["ours"], rates[name], 2)
