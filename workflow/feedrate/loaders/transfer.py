"""Brings `feedrate.Loader`'s batches to a GPU: from pinned memory, on a stream of their own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedrate.loaders import nvjpeg
from feedrate.loaders.contract import Batch
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.work import Work

_STAYS = "index"  # it is for `dataset[index]`


def on_device(value: Any, device: torch.device) -> Any:
    """The copies have only begun, on the current stream."""
    if isinstance(value, list):
        return [on_device(item, device) for item in value]
    return value.to(device, non_blocking=True) if isinstance(value, torch.Tensor) else value


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from tensors_in(item)


def choose(device: Any, work: Work, decodes: bool, share: float | None) -> "Transfer | None":
    """None for the CPU."""
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        device = repr(device)
    if getattr(device, "type", None) not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu or cuda, but is {device}")
    if share is not None and not 0 <= share <= 1:
        raise ValueError(f"gpu_decoding must be from 0 to 1, but is {share}")
    if device.type == "cpu":
        if share:
            raise ValueError('gpu_decoding needs device="cuda"')
        return None
    if (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {device}, but torch {torch.__version__} sees {count} GPUs")
    if device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    step = work.step
    if not decodes or not isinstance(step, Pictures) or step.fields[0].optional:
        return Transfer(device)
    return Transfer(device, step.fields[0].name, nvjpeg.share_for(device, share))


class Transfer:
    def __init__(self, device: torch.device, pictures: str = "", share: float = 0) -> None:
        self.device, self.share, self._pictures = device, share, pictures
        self._copying, self._decoding = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._one_decoder = threading.Lock()

    def pinned(self, size: int) -> NDArray[np.uint8]:
        with torch.cuda.device(self.device):  # or a new thread would open the first GPU too
            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()

    def for_nvjpeg(self, samples: int) -> int:
        return round(self.share * samples)

    def decode(
        self, tasks: Sequence[Future[None]], out: Assembly, instead: Callable[..., None]
    ) -> nvjpeg.Decoded | None:
        """What these tasks postpone. If nvJPEG refuses, each goes to `instead`."""
        for task in tasks:
            task.result()
        with suppress(RuntimeError), self._one_decoder, torch.cuda.stream(self._decoding):
            return nvjpeg.decode(out.postponed, self.device) if out.postponed else None
        for position, data, _ in out.postponed:
            instead(position, data)
        return None

    def move(
        self,
        tasks: Sequence[Future[None]],
        finish: Callable[[], Batch],
        decoding: Future[nvjpeg.Decoded | None] | None,
    ) -> Batch:
        """Gives the batch when all of it is on the GPU. Only then is its other memory let go."""
        for task in tasks:
            task.result()
        decoded, batch = decoding.result() if decoding else None, finish()
        with torch.cuda.stream(self._copying):
            moved = {k: v if k == _STAYS else on_device(v, self.device) for k, v in batch.items()}
            if decoded:
                nvjpeg.resize(decoded, moved[self._pictures])
            done = torch.cuda.Event(blocking=True)  # so that waiting takes no core
            done.record()
            done.synchronize()
        return moved

    def hand_over(self, batch: Batch) -> Batch:
        """In the consumer's thread, whose stream may still use a tensor after it is dropped."""
        stream = torch.cuda.current_stream(self.device)
        for tensor in tensors_in([*batch.values()]):
            if tensor.is_cuda:
                tensor.record_stream(stream)
        return batch
