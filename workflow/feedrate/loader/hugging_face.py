"""Lets the evaluation of Hugging Face's Trainer gather batches that differ in size among ranks.

It expects one shape from all ranks, and would hang on another. It also weighs each batch's loss
as that of a full batch. Its own DataLoaders repeat samples for that, and have them cut off again.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import FeedrateError
from feedrate.loader.order import Share


def evaluating_trainer(caller: FrameType) -> Any:
    """None for any other consumer. The Trainer gives a loader no other sign of itself."""
    trainer = caller.f_locals.get("self") if caller.f_code.co_name == "evaluation_loop" else None
    return trainer if hasattr(trainer, "gather_function") else None


def _gather(accelerator: Any, sizes: NDArray[np.int64], values: Any) -> Any:
    """A row for each sample, in the order of the epoch. `sizes` has each rank's batch size."""
    from accelerate.utils import recursively_apply

    most = int(sizes.max())
    rows, ranks = np.nonzero(np.arange(most)[:, None] < sizes)

    def gathered(tensor: Any) -> Any:
        if not tensor.ndim:
            return accelerator.gather(tensor)
        return accelerator.gather(tensor[np.arange(most) % len(tensor)])[ranks * most + rows]

    return recursively_apply(gathered, values)


def gathered_exactly(trainer: Any, share: Share, batches: Iterator[Any]) -> Iterator[Any]:
    """The Trainer puts its own `gather_function` back when it has evaluated."""
    if share.world_size > trainer.accelerator.num_processes == 1:
        raise FeedrateError(
            f"the loader is one of {share.world_size} ranks, but the Trainer is not distributed, "
            "so its metrics would cover a part of the data. On CPUs, set use_cpu=True in "
            "TrainingArguments. To evaluate in one process, give the loader world_size=1."
        )
    if share.last_batch != "even" or share.world_size != trainer.accelerator.num_processes:
        yield from batches
        return
    share.refuse_if_uneven()
    shares = (replace(share, rank=rank) for rank in range(share.world_size))
    sizes = np.column_stack([np.diff(own.bounds()) for own in shares])
    for step, batch in enumerate(batches):
        trainer.gather_function = partial(_gather, trainer.accelerator, sizes[step])
        yield batch
