"""An unfinished batch. Samples are decoded into its memory, by any number of threads."""

import math
import threading
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

Take = Callable[[int], Any]  # gives that many bytes, as an array or a tensor


class Stack(NamedTuple):
    """Values of one shape. It keeps the memory as it was taken, which may be shared."""

    memory: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def array(self) -> NDArray[Any]:
        return np.ndarray(self.shape, self.dtype, np.asarray(self.memory).data)


class Assembly:
    def __init__(self, count: int, take: Take = lambda size: np.empty(size, np.uint8)) -> None:
        self._count, self._take, self._lock = count, take, threading.Lock()
        self._stacks: dict[str, tuple[Stack, NDArray[Any]]] = {}
        self._slotted: dict[str, set[int]] = {}
        self._items: dict[str, dict[int, Any]] = {}
        self.postpone = 0  # pictures before this position may be left for a GPU to decode
        self.postponed: list[Any] = []

    def rows(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """The whole batch of an output. The first call sets its shape."""
        if name not in self._stacks:
            with self._lock:
                if name not in self._stacks:
                    kind, whole = np.dtype(dtype), (self._count, *shape)
                    stack = Stack(self._take(math.prod(whole) * kind.itemsize), whole, kind)
                    self._stacks[name] = stack, stack.array
        return self._stacks[name][1]

    def slot(self, name: str, position: int, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
        """The memory for one sample's value. One of another shape turns the output into a list."""
        rows = self.rows(name, shape, dtype)
        if (rows.shape[1:], rows.dtype) != (shape, dtype):
            return self.put(name, position, np.empty(shape, dtype))
        self._slotted.setdefault(name, set()).add(position)
        return rows[position, ...]

    def put(self, name: str, position: int, value: Any) -> Any:
        """An item of an output that is a list."""
        self._items.setdefault(name, {})[position] = value
        return value

    def outputs(self) -> dict[str, Stack | list[Any]]:
        found: dict[str, Stack | list[Any]] = {n: stack for n, (stack, _) in self._stacks.items()}
        if not self._slotted and not self._items:
            return found
        partial = {name for name, taken in self._slotted.items() if len(taken) < self._count}
        for name in sorted({*self._items, *partial}):
            items = {p: self._stacks[name][1][p, ...] for p in self._slotted.get(name, ())}
            items |= self._items.get(name, {})
            found[name] = [items.get(position) for position in range(self._count)]
        return found


def as_tensors(outputs: dict[str, Any], channels_last: Container[str]) -> dict[str, Any]:
    """Pictures are made with their channels last, and handed over as views with them first."""
    import torch  # not at the top, as the scan's thumbnails come through this package

    def item(value: Any, turned: bool) -> Any:
        if isinstance(value, list):
            return [item(inner, turned) for inner in value]
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
            return value
        return torch.from_numpy(value).movedim(-1, 0) if turned else torch.from_numpy(value)

    batch = {}
    for name, output in outputs.items():
        if isinstance(output, Stack):
            tensor = torch.from_numpy(output.array)
            if isinstance(output.memory, torch.Tensor):  # torch tracks pinned memory by its storage
                tensor = output.memory.view(tensor.dtype).reshape(tensor.shape)
            batch[name] = tensor.movedim(-1, 1) if name in channels_last else tensor
        else:
            batch[name] = item(output, name in channels_last)
    return batch
