"""`feedrate.Loader`, slowed by 20%: it does every fifth piece of its work twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from feedrate.loaders.contract import Feed, Task
from feedrate.loaders.ours import Timed, choices, defaults

__all__ = ["choices", "defaults", "feed"]


class _Slowed(Timed):
    _pieces = count()

    # A delay in the consumer would be hidden by prefetching, and a sleep overshoots.
    def _decode(self, *arguments: Any) -> None:
        for _ in range(2 if next(self._pieces) % 5 == 0 else 1):
            super()._decode(*arguments)


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    yield _Slowed(task)
