"""Makes samples of the records that a library reads: windows of them, and what a function needs."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from feedrate.loaders.contract import Task
from feedrate.loaders.parsing import Sample
from feedrate.loaders.streams import Blocks


def _sample(task: Task, first: int, records: Sequence[Sample]) -> Sample:
    parts, label = records[0]
    if task.samples.frames:
        parts = [[*frames] for frames in zip(*(own for own, _ in records), strict=True)]
    return [*parts, task.samples.about(first)] if task.custom else parts, label


class _Indexed:
    def __init__(self, task: Task, records: Any) -> None:
        self._task, self._records = task, records

    def __len__(self) -> int:
        return len(self._task.samples)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[int]) -> list[Sample]:
        samples, step = self._task.samples, self._task.samples.frames or 1
        numbers = samples.records(np.array([*indices], np.int64)).tolist()
        many = getattr(self._records, "__getitems__", None)
        records = many(numbers) if many else [self._records[number] for number in numbers]
        return [
            _sample(self._task, numbers[at], records[at : at + step])
            for at in range(0, len(numbers), step)
        ]


class _Blocks:
    """A window slides over each block, so a frame is read once for all the windows that hold it."""

    def __init__(self, task: Task, source: Blocks) -> None:
        self._task, self._source, self.whole = task, source, source.whole
        self._firsts = task.samples.first_records(np.arange(len(task.samples)))
        edges = np.cumsum([0, *source.sizes]).tolist()
        cuts = np.searchsorted(self._firsts, edges).tolist()
        each = zip(source.blocks, edges, cuts, cuts[1:], strict=False)
        self.blocks: Sequence[Any] = [block for block in each if block[2] < block[3]]
        self.sizes: Sequence[int] = [stop - start for _, _, start, stop in self.blocks]

    def read(self, block: tuple[Any, int, int, int]) -> Iterator[Sample]:
        inner, number, start, stop = block
        firsts, frames = self._firsts[start:stop].tolist(), self._task.samples.frames or 1
        if self.whole:  # a range of rows, which a window may leave
            number, inner = firsts[0], (firsts[0], firsts[-1] + frames)
        wanted, window = {*firsts}, deque[Sample](maxlen=frames)
        for first, record in enumerate(self._source.read(inner), number - frames + 1):
            window.append(record)
            if first in wanted:
                yield _sample(self._task, first, window)


def by_index(task: Task, records: Any) -> Any:
    return _Indexed(task, records) if task.samples.frames or task.custom else records


def by_block(task: Task, source: Blocks) -> Blocks:
    return _Blocks(task, source) if task.samples.frames or task.custom else source


def between(task: Task, source: Blocks, request: range) -> Iterator[Sample]:
    """Some samples running, from a library that reads ranges of rows."""
    if (blocks := by_block(task, source)) is source:
        return source.read((request.start, request.stop))
    return blocks.read((None, 0, request.start, request.stop))
