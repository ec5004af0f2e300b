"""Ways to go through a long sequence without holding it."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def batched(items: Iterable[T], size: int) -> Iterator[tuple[T, ...]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    remaining = iter(items)
    while batch := tuple(islice(remaining, size)):
        yield batch


def in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Generator[R, None, None]:
    """`Executor.map` would take all the items before it gave the first result."""
    if threads == 1:
        yield from map(work, items)
        return
    pool, running = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def for_each(work: Callable[[T], object], items: Iterable[T], threads: int) -> None:
    """As `in_order`, for calls whose results are not needed."""
    for _ in in_order(work, items, threads):
        pass


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """At most this many items, from all over the sequence."""
    return items[:: len(items) // most + 1]
