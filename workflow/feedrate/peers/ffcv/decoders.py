"""FFCV's decoders, and the steps of a pipeline that it lacks."""

import ctypes
from collections.abc import Callable
from threading import get_ident
from typing import Any

import numpy as np
from ffcv.fields.decoders import (
    CenterCropRGBImageDecoder,
    NDArrayDecoder,
    RandomResizedCropRGBImageDecoder,
)
from ffcv.libffcv import memcpy
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation

_CENTRE = 0.875  # of the short side

Crops = dict[int, tuple[int, int, int, int]]  # x, y, width and height, by the image's address


class Stored(Operation):
    """Bytes, end to end, and where each ends. FFCV cannot give an image's, and pads all others."""

    def __init__(self, pointer: str, largest: int) -> None:
        super().__init__()
        self._pointer, self._largest = pointer, largest

    def declare_state_and_memory(self, previous_state: Any) -> Any:
        return previous_state, AllocationQuery((self._largest,), np.dtype(np.uint8))

    def generate_code(self) -> Any:
        fetch, pointer = self.memory_read, self._pointer
        copy, spread = Compiler.compile(memcpy), Compiler.get_iterator()

        def decode(indices: Any, memory: Any, entries: Any, state: Any) -> Any:
            flat, edges = memory.reshape(-1), np.empty(len(indices) + 1, np.int64)
            edges[0] = 0
            for row in range(len(indices)):
                edges[row + 1] = edges[row] + len(fetch(entries[indices[row]][pointer], state))
            for row in spread(len(indices)):
                copy(fetch(entries[indices[row]][pointer], state), flat[edges[row] :])
            return flat, edges

        return _in_parallel(decode)


class Arrays(NDArrayDecoder):
    def generate_code(self) -> Any:
        return _in_parallel(super().generate_code())


class Flip(Operation):
    """In place, and tells which it flipped. FFCV's own copies every image, and is slower."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self._size = size

    def declare_state_and_memory(self, previous_state: Any) -> Any:
        return previous_state, None

    def generate_code(self) -> Any:
        spread, height, width = Compiler.get_iterator(), self._size, self._size

        def flip(images: Any, _: None) -> Any:
            flipped = np.empty(len(images), np.bool_)
            for number in spread(len(images)):
                flipped[number] = np.random.random() < 0.5
                for y in range(height if flipped[number] else 0):
                    row = images[number, y]
                    for x in range(width // 2):
                        for c in range(3):
                            row[x, c], row[width - 1 - x, c] = row[width - 1 - x, c], row[x, c]
            return images, flipped

        return _in_parallel(flip)


def _in_parallel(code: Any) -> Any:
    code.is_parallel = True
    return code


def _centre(height: int, width: int, _: Any, share: float) -> tuple[int, int, int, int]:
    side = max(1, int(min(height, width) * share))
    return (height - side) // 2, (width - side) // 2, side, side


class _Centre(CenterCropRGBImageDecoder):
    """FFCV's own crop of an image that is one pixel high is empty, and ends the process."""

    get_crop_generator = staticmethod(_centre)


def cropping(workload: str, size: int, crops: Crops | None) -> Any:
    """With `crops`, each crop that the decoder draws is put there."""
    decoder: Any = RandomResizedCropRGBImageDecoder if workload == "train" else _Centre
    if crops is not None:
        decoder = _watched(decoder, crops)
    return decoder((size, size)) if workload == "train" else decoder((size, size), _CENTRE)


def _watched(decoder: Any, crops: Crops) -> Any:
    """A thread fetches an image and then draws its crop, so the thread links the two."""
    fetched: dict[int, int] = {}

    @ctypes.CFUNCTYPE(None, ctypes.c_uint64)  # type: ignore[untyped-decorator]
    def note_address(address: int) -> None:
        fetched[get_ident()] = address

    @ctypes.CFUNCTYPE(None, *4 * [ctypes.c_int64])  # type: ignore[untyped-decorator]
    def note_crop(y: int, x: int, height: int, width: int) -> None:
        crops[fetched.pop(get_ident())] = x, y, width, height

    class Watched(decoder):
        def accept_globals(self, entries: Any, fetch: Any) -> None:
            def noting(address: int, state: Any) -> Any:
                note_address(address)
                return fetch(address, state)

            super().accept_globals(entries, Compiler.compile(noting))

        @property
        def get_crop_generator(self) -> Callable[..., Any]:
            draw = Compiler.compile(super().get_crop_generator)

            def noting(height: int, width: int, scale: Any, ratio: Any) -> Any:
                crop = draw(height, width, scale, ratio)
                note_crop(crop[0], crop[1], crop[2], crop[3])
                return crop

            return noting

    return Watched
