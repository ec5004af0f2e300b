"""`feedrate.Loader`, slowed by 10%: it does every tenth piece of its work twice."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

from feedrate.adapters.contract import Adapter, Feed, Task
from feedrate.adapters.ours import TimedLoader, choices, defaults
from feedrate.loader.passes import Pass


@contextmanager
def feed(task: Task) -> Iterator[Feed]:
    pieces, decode = count(), Pass._decode

    # A delay in the consumer would be hidden by prefetching, and a sleep overshoots.
    def slowly(*arguments: Any) -> None:
        for _ in range(2 if next(pieces) % 10 == 0 else 1):
            decode(*arguments)

    with patch.object(Pass, "_decode", slowly):
        yield TimedLoader(task).feed()


ADAPTER = Adapter(feed=feed, choices=choices, defaults=defaults)
