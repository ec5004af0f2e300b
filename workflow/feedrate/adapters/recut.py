"""Cuts a library's batches anew, into the sizes with which all ranks take equal steps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from feedrate.errors import FeedrateError
from feedrate.loader.batch import INDEX, Batch
from feedrate.loader.order import Share


def _concatenated(first: Any, second: Any) -> Any:
    import torch  # `plugin_loader` must choose torch first

    tensors = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return torch.cat([first, second]) if tensors else [*first, *second]


def recut(batches: Iterable[Batch], share: Share) -> Iterator[Batch]:
    """A batch that has its size already is not copied. The caller drops a short last one."""
    whole = replace(share, last_batch="partial") if share.last_batch == "drop" else share
    sizes = np.diff(whole.bounds()).tolist()
    held, step, count, total = Batch(), 0, 0, sum(sizes)
    for batch in batches:
        count += len(batch[INDEX])
        if not held and sizes[step : step + 1] == [len(batch[INDEX])]:
            step += 1
            yield batch
            continue
        held = {k: _concatenated(held[k], own) for k, own in batch.items()} if held else batch
        while held and step < len(sizes) and len(held[INDEX]) >= (size := sizes[step]):
            batch, step = {name: column[:size] for name, column in held.items()}, step + 1
            rest = {name: column[size:] for name, column in held.items()}
            held = rest if len(rest[INDEX]) else {}
            yield batch
        if count > total:
            break
    if count != total:
        raise FeedrateError(f"an epoch gave {count:,} samples for {total:,}.")
