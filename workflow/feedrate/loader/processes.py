"""Runs a user's function in worker processes.

Threads would share the global random generators with each other and with the training loop, and
would take turns at the GIL.
"""

import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import torch

from feedrate.errors import FeedrateError, describe
from feedrate.stages import TRANSFERRING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.decoder import Columns, Undecodable, blaming
from feedrate.workloads.function import UserFunction
from feedrate.workloads.sample_rng import SampleRng

_SHARED = 1 << 26  # bytes each way. Untouched pages cost nothing, and the rest takes the pipe.
_PIPED = 1 << 12  # a buffer up to this size is not worth a place in the shared memory
_POLL_S = 1.0


class _Channel:
    """Messages take a pipe, and their large buffers take memory that both processes share."""

    def __init__(self, pipe: Connection, sending: mmap.mmap, receiving: mmap.mmap) -> None:
        self.pipe, self._sending, self._receiving = pipe, sending, receiving

    def send(self, values: Iterable[Any]) -> None:
        """Each is copied before the next is made, so that one may take the same, cached memory."""
        end, messages = 0, list[tuple[bytes, list[tuple[int, int]]]]()

        def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
            nonlocal end
            data, start = buffer.raw(), -(-end // 64) * 64
            if len(data) <= _PIPED or start + len(data) > _SHARED:
                return True
            places.append((start, end := start + len(data)))
            # NumPy copies without the GIL.
            np.frombuffer(self._sending, np.uint8, len(data), start)[:] = data
            return False

        for value in values:
            places: list[tuple[int, int]] = []
            messages.append((pickle.dumps(value, 5, buffer_callback=stays_in_message), places))
            del value
        self.pipe.send(messages)

    def receive(self) -> list[Any]:
        """Their arrays are valid only until the other side sends again."""
        messages, memory = self.pipe.recv(), memoryview(self._receiving)
        return [
            pickle.loads(message, buffers=[memory[start:stop] for start, stop in places])
            for message, places in messages
        ]


class _Failure(NamedTuple):
    problem: str
    traceback: str


class _Traceback(Exception):
    """Of an error in a worker process."""


def _sendable(part: Any) -> Any:
    if isinstance(part, list):
        return [*map(_sendable, part)]
    return pickle.PickleBuffer(part) if isinstance(part, memoryview) else part


def _serve(function: UserFunction, channel: _Channel, progress: Any) -> None:
    gc.freeze()  # a collection would copy the parent's pages, and finalise its objects
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    torch.set_num_threads(1)
    parent = multiprocessing.parent_process()
    # Later forks inherit the pipe, so it may stay open when the parent has gone.
    while parent and os.getppid() == parent.pid:
        if not channel.pipe.poll(_POLL_S):
            continue
        if not (task := channel.receive()):
            return
        try:
            progress.value, samples = 0, enumerate(function.started(*task))
            channel.send(function.apply(*own) for progress.value, own in samples)
        except Exception as error:
            channel.send([_Failure(describe(error), traceback.format_exc())])


class _Worker:
    def __init__(self, function: UserFunction) -> None:
        context = multiprocessing.get_context("fork")
        there, back = mmap.mmap(-1, _SHARED), mmap.mmap(-1, _SHARED)
        ours, theirs = context.Pipe()
        self._channel, self._progress = _Channel(ours, there, back), context.RawValue("q")
        given = (function, _Channel(theirs, back, there), self._progress)
        self.process = context.Process(target=_serve, args=given, daemon=True)
        with warnings.catch_warnings():  # the worker reads nothing, so it never calls TileDB
            warnings.filterwarnings("ignore", "TileDB is a multithreading library")
            self.process.start()
        theirs.close()

    def apply(self, samples: Sequence[Any], rng: SampleRng, first: int) -> Iterator[dict[str, Any]]:
        cause = None
        try:
            self._channel.send((samples, rng))
            if not isinstance((results := self._channel.receive())[0], _Failure):
                return iter(results)
            problem, cause = results[0].problem, _Traceback(results[0].traceback)
        except (EOFError, ConnectionError):
            self.process.join()
            problem = f"its process ended with status {self.process.exitcode}"
        raise Undecodable(problem, first + self._progress.value) from cause

    def stop(self) -> None:
        with suppress(OSError):
            self._channel.send(())


class Processes:
    """Forked for each pass, as a DataLoader's are, so the function sees the program as it is then.

    Any `count` threads may call `decode_many` at once.
    """

    def __init__(self, function: UserFunction, count: int) -> None:
        if multiprocessing.current_process().daemon:
            raise FeedrateError(
                "your function runs in worker processes, which a daemon process cannot start. "
                "Give the loader threads=0."
            )
        self._function, self._idle = function, SimpleQueue[_Worker]()
        function.find_generators()  # once, for all workers
        self._workers = [_Worker(function) for _ in range(count)]
        for worker in self._workers:
            self._idle.put(worker)

    def decode_many(self, columns: Columns, first: int, rng: SampleRng, out: Assembly) -> list[Any]:
        """As that of a `Decoder`."""
        with TRANSFERRING:
            samples = [_sendable([*parts]) for parts in zip(*columns, strict=True)]
            own, worker = rng.part(first, first + len(samples)), self._idle.get()
            try:
                for position, values in enumerate(worker.apply(samples, own, first), first):
                    with blaming(position):
                        self._function.store(values, position, out)
            finally:
                self._idle.put(worker)
        return [None] * len(samples)

    def close(self) -> None:
        """No thread may be in `decode_many` any more."""
        for worker in self._workers:
            worker.stop()
        while self._workers:
            self._workers.pop().process.join()
