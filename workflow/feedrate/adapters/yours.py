"""The row `yours`: the user's present loader, from the config key `baseline`, as it is."""

import multiprocessing
from collections.abc import Iterator, Mapping, Sized
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from feedrate import usercode
from feedrate.adapters.contract import Adapter, Feed, Task
from feedrate.errors import FeedrateError, describe
from feedrate.loader.batch import COUNT, Batch

DELIVERED = "delivered"
_USUAL_QUEUE = 4  # of a loader that does not say


def _is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and len(getattr(value, "shape", ())) > 0


def arrays_in(batch: Any) -> Iterator[Any]:
    """A list of single pictures, as detection has, counts as one."""
    parts = [*batch.values()] if isinstance(batch, Mapping) else batch
    if _is_array(batch):
        yield batch
    elif isinstance(parts, list | tuple):
        singles = all(
            _is_array(own) and len(own.shape) == 3 and len(own) in (1, 3) for own in parts
        )
        if singles and parts and not isinstance(batch, Mapping):
            yield parts
        else:
            for part in parts:
                yield from arrays_in(part)


def length_of(value: Any) -> int | None:
    with suppress(TypeError, NotImplementedError):  # as of a DataLoader over an IterableDataset
        return len(value) if isinstance(value, Sized) else None
    return None


def users_loader(baseline: str) -> Any:
    """Its workers start as in the user's own program, and not by our fork server."""
    multiprocessing.set_start_method(None, force=True)
    make = usercode.load(baseline)
    try:
        loader = make()
    except Exception as error:
        raise FeedrateError(f"the baseline {baseline} failed: {describe(error)}") from error
    if not hasattr(loader, "__iter__") and not hasattr(loader, "__getitem__"):
        raise FeedrateError(
            f"the baseline {baseline} must return a loader, but gave {loader!r:.60}"
        )
    return loader


class UsersBatches:
    def __init__(self, baseline: str) -> None:
        self._baseline, self.loader = baseline, users_loader(baseline)
        self._used = False

    def __iter__(self) -> Iterator[Batch]:
        if self._used and isinstance(self.loader, Iterator):  # a generator gives only one epoch
            self.loader = users_loader(self._baseline)
        self._used, empty = True, True
        for given in self.loader:
            if not (arrays := [*arrays_in(given)]):
                raise FeedrateError("the baseline gave a batch with no tensor or array in it")
            yield {DELIVERED: arrays, COUNT: len(arrays[0])}
            empty = False
        if empty:
            raise FeedrateError("the baseline gave no batch")


def feed(task: Task) -> AbstractContextManager[Feed]:
    loader = (batches := UsersBatches(task.baseline)).loader
    queue = _USUAL_QUEUE
    if isinstance(workers := getattr(loader, "num_workers", None), int):
        queue = workers * (getattr(loader, "prefetch_factor", None) or 2)
    return nullcontext(Feed(batches, queue, own_batches=length_of(loader) or 2**62))


ADAPTER = Adapter(feed=feed, choices=lambda task: {}, defaults=lambda task: {})
