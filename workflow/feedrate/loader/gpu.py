"""A rank's own GPU, and copying batches onto it."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch

from feedrate.errors import FeedrateError
from feedrate.loader.batch import CHOSEN, INDEX, STORED, Batch


def obstacle() -> str:
    """Why no batch can reach a GPU from this process, or ""."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA. Install a CUDA build"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].partition(". ")[0].rstrip(".")
        return f"torch can use no GPU here ({cause}). Check the driver and CUDA_VISIBLE_DEVICES"
    return ""


def _gpu_of_local_rank() -> int:
    place = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
    return place % torch.cuda.device_count()


def claim() -> str:
    """Makes this rank's GPU the current one, and names it.

    CUDA is started here, off the clock, as training has a model on the GPU before it reads.
    """
    if reason := obstacle():
        raise FeedrateError(f"device=cuda, but {reason}, or set device=cpu")
    torch.cuda.set_device(device := f"cuda:{_gpu_of_local_rank()}")
    torch.empty(1, pin_memory=True).to(device)
    return device


def find_gpu() -> torch.device:
    """The one from `torch.cuda.set_device`, or else that of the local rank."""
    if not torch.cuda.is_available():
        raise FeedrateError("this loader delivers onto a GPU, and torch can use none here")
    number = torch.cuda.current_device() or _gpu_of_local_rank()
    # With no number, it is the current one as each pass starts.
    return torch.device("cuda", number) if number else torch.device("cuda")


def current(device: torch.device) -> torch.device:
    """With the number of the current GPU, if it names none."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def each_tensor(batch: Batch, change: Callable[[torch.Tensor], Any]) -> Batch:
    """Those in lists too. The index stays as it is, and so does what is there for the check."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return type(value)(map(changed, value))
        return change(value) if isinstance(value, torch.Tensor) else value

    kept = (INDEX, STORED, CHOSEN)
    return {name: own if name in kept else changed(own) for name, own in batch.items()}


def copied(batch: Batch, device: torch.device) -> Batch:
    """Queues the copies on the current stream. Pinning and copying both keep the strides."""
    return each_tensor(
        batch, lambda own: own if own.is_cuda else own.pin_memory().to(device, non_blocking=True)
    )


class Copier:
    """Copies on a stream of its own, one batch ahead of the consumer."""

    def __init__(self, device: torch.device) -> None:
        # One for all epochs, as torch keeps freed memory for the stream that it was taken on.
        self._device, self._stream = device, torch.cuda.Stream(device)

    def _start(self, batch: Batch) -> tuple[Batch, Any]:
        with torch.cuda.stream(self._stream):
            return copied(batch, self._device), self._stream.record_event()

    def _hand_over(self, batch: Batch, arrived: Any) -> Batch:
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(arrived)  # waiting for the stream would include the next batch
        each_tensor(batch, lambda own: own.record_stream(consumer))
        return batch

    def __call__(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        started = map(self._start, batches)
        pending = deque(islice(started, 1))
        while pending:
            pending.extend(islice(started, 1))
            yield self._hand_over(*pending.popleft())
