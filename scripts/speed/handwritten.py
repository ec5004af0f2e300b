"""Peers as their users write them, each at the best of some settings, in a fresh process."""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import feedrate
from feedrate.bench.isolation import isolated
from feedrate.bench.timing.steps import consume
from feedrate.dataset.convert import Conversion
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.records.filenames import MANIFEST
from feedrate.sources import kinds
from feedrate.sources.reading import Reading
from feedrate.sources.registry import AUTO
from feedrate.sources.scan.parts import join_parts
from speed.cells import CellFailed

MakeLoader = Callable[[], Iterable[Any]]  # it gives dicts of batches, and can be pickled
_TIMEOUT_S = 300


def converted(
    source: Path, format: str, work: Path, options: Options = DEFAULTS, **reading: Any
) -> Path:
    if not (work / format / MANIFEST).exists():
        listed = kinds.list_source(AUTO, Reading(source, reading), work / "scan")
        table = join_parts(listed, 0, work / "samples.parquet", work / "skipped.csv").table
        conversion = Conversion.prepare(table, format, work / format, work / "work", None, options)
        conversion.write_part()
        conversion.write_indices()
        conversion.finish()
    return work / format


def ours(folder: Path, **arguments: Any) -> MakeLoader:
    return partial(feedrate.Loader, folder, **arguments)


def steady_rate(make: MakeLoader, seconds: float) -> float:
    """After a warm-up of the same length."""
    loader = make()
    sizes: Iterator[int] = (consume(batch) for _ in count() for batch in loader)
    for _ in range(2):
        samples, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            samples += next(sizes)
    return samples / elapsed


def rate(make: MakeLoader, seconds: float) -> float:
    if (outcome := isolated(steady_rate, make, seconds, timeout=_TIMEOUT_S)).status != "ok":
        raise CellFailed(outcome.reason)
    return outcome.value


def at_its_best(
    name: str, ways: Mapping[str, Any], seconds: float, rate: Callable[[Any, float], float] = rate
) -> Callable[[], float]:
    """The first way is tried again at the end, as it may have met a cold cache."""
    tries = [*ways, next(iter(ways))] if len(ways) > 1 else []
    rates = {way: rate(ways[way], seconds / 2) for way in tries}
    best = max(ways, key=lambda way: rates.get(way, 0))
    tried = ", ".join(f"{way} {own:,.0f}" for way, own in rates.items())
    print(f"{name}: {best} ({tried})", file=sys.stderr)
    return partial(rate, ways[best], seconds)


def _named(data: Any) -> dict[str, Any]:
    return {"data": data}


def under_data_loader(
    dataset: Any, batch_size: int, workers: int, gathers: bool = False
) -> Iterable[Any]:
    """One that `gathers` takes a whole batch's indices. Otherwise the samples are stacked."""
    import torch
    from torch.utils.data import DataLoader, default_collate

    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    options: dict[str, Any] = {"num_workers": workers, "persistent_workers": workers > 0}
    options |= {"multiprocessing_context": "fork"} if workers else {}
    if gathers:
        batches = [own.numpy() for own in torch.randperm(len(dataset)).split(batch_size)]
        return DataLoader(dataset, None, sampler=batches, collate_fn=_named, **options)
    return DataLoader(
        dataset, batch_size, True, collate_fn=lambda own: _named(default_collate(own)), **options
    )
