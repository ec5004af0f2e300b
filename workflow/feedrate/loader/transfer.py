"""Brings `feedrate.Loader`'s batches to a GPU: from pinned memory, on a stream of their own."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feedrate.loader import nvjpeg
from feedrate.loader.batch import Batch
from feedrate.loader.gpu import each_tensor
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.pictures.native import NativePictures


def checked_device(device: Any, share: float | None) -> torch.device:
    """It starts no CUDA."""
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError):
        device = repr(device)
    if getattr(device, "type", None) not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu or cuda, but is {device}")
    if share is not None and not 0 <= share <= 1:
        raise ValueError(f"gpu_decoding must be from 0 to 1, but is {share}")
    if device.type == "cpu" and share:
        raise ValueError('gpu_decoding needs device="cuda"')
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {device}, but torch {torch.__version__} sees {count} GPUs")
    return device


def choose(device: torch.device, decoder: Decoder, share: float | None) -> "Transfer | None":
    """None for the CPU."""
    if device.type == "cpu":
        return None
    if not isinstance(decoder, NativePictures) or decoder.image.optional:
        return Transfer(device)
    return Transfer(device, decoder.image.name, nvjpeg.share_for(device, share, decoder.size))


class Transfer:
    def __init__(self, device: torch.device, pictures: str = "", share: float = 0) -> None:
        self.device, self.share, self._pictures = device, share, pictures
        self._copying, self._decoding = torch.cuda.Stream(device), torch.cuda.Stream(device)
        self._one_decoder = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Transfer, (self.device, self._pictures, self.share)

    def pinned(self, size: int) -> NDArray[np.uint8]:
        with torch.cuda.device(self.device):  # or a new thread would open the first GPU too
            return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()

    @contextmanager
    def _on(self, stream: torch.cuda.Stream) -> Iterator[None]:
        """Leaving a stream selects the GPU from before, which in a new thread is the first."""
        with torch.cuda.device(self.device), torch.cuda.stream(stream):
            yield

    def for_nvjpeg(self, samples: int) -> int:
        return round(self.share * samples)

    def decode(
        self, tasks: Sequence[Future[None]], out: Assembly, instead: Callable[..., None]
    ) -> nvjpeg.Decoded | None:
        """What these tasks postpone. If nvJPEG refuses, each goes to `instead`."""
        for task in tasks:
            task.result()
        with suppress(RuntimeError), self._one_decoder, self._on(self._decoding):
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
        with self._on(self._copying):
            moved = each_tensor(batch, lambda own: own.to(self.device, non_blocking=True))
            if decoded:
                nvjpeg.resize(decoded, moved[self._pictures])
            done = torch.cuda.Event(blocking=True)  # so that waiting takes no core
            done.record()
            done.synchronize()
        return moved

    def hand_over(self, batch: Batch) -> Batch:
        """In the consumer's thread, whose stream may still use a tensor after it is dropped."""
        stream = torch.cuda.current_stream(self.device)
        each_tensor(batch, lambda own: own.record_stream(stream) if own.is_cuda else None)
        return batch
