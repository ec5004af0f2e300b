"""Races our S3 client against botocore and obstore, on one sharded dataset.

Run it under `scripts/with-s3 --latency MS --fail PERCENT` for a distant or flaky server.
"""

import argparse
import asyncio
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import botocore.session
from botocore.config import Config

import feedrate
from feedrate.records.spans import SpanObjects
from feedrate.sequences import in_order
from feedrate.storage import AT_ONCE, S3Path
from feedrate.storage.libraries import obstore_for
from feedrate.storage.uploads import uploading

_ROUNDS, _MOST_SAMPLES, _UPLOAD_BYTES, _FORK_TIMEOUT_S = 7, 1000, 1 << 27, 5
Span = tuple[int, int, int]  # a shard's number, an offset and a length


class Clients:
    """Each reads a span into memory that is given, as the loader needs."""

    def __init__(self, files: SpanObjects, largest: int) -> None:
        self._files, self._memory = files, memoryview(bytearray(largest))
        config = Config(max_pool_connections=AT_ONCE, retries={"max_attempts": 10})
        self._botocore = botocore.session.get_session().create_client("s3", config=config)
        self.store = obstore_for(S3Path(files.object(0).bucket, ""))

    def ours(self, span: Span) -> None:
        self._files.read_into(span[0], span[1], self._memory[: span[2]])

    def botocore(self, span: Span) -> None:
        path, wanted = self._files.object(span[0]), f"bytes={span[1]}-{span[1] + span[2] - 1}"
        reply = self._botocore.get_object(Bucket=path.bucket, Key=path.key, Range=wanted)
        self._memory[: span[2]] = reply["Body"].read()

    def obstore(self, span: Span) -> None:
        key = self._files.object(span[0]).key
        self._memory[: span[2]] = self.store.get_range(key, start=span[1], length=span[2])

    def obstore_async(self, spans: list[Span]) -> None:
        async def drain() -> None:
            for shard, start, length in pending:
                key = self._files.object(shard).key
                data = await self.store.get_range_async(key, start=start, length=length)
                self._memory[:length] = data

        async def side_by_side() -> None:
            await asyncio.gather(*(drain() for _ in range(AT_ONCE)))

        pending = iter(spans)
        asyncio.run(side_by_side())


def _in_threads(read: Callable[[Span], None], spans: list[Span]) -> list[None]:
    return [*in_order(read, spans, AT_ONCE)]


def _ways(url: str) -> tuple[dict[str, Callable[[], Any]], dict[str, Callable[[], Any]]]:
    """What is timed, and what is tried after a fork."""
    dataset = feedrate.open(url)
    files = dataset.files
    assert isinstance(files, SpanObjects)
    shards = [(number, 0, files.object(number).size()) for number in range(len(files))]
    samples = dataset.spans["image"][:_MOST_SAMPLES].tolist()
    clients = Clients(files, max(size for *_, size in shards))
    ways: dict[str, Callable[[], Any]] = {}
    for job, spans in (("whole shards", shards), ("a request a sample", samples)):
        for read in (clients.ours, clients.obstore, clients.botocore):
            ways[f"{job}: {read.__name__}"] = partial(_in_threads, read, spans)
        ways[f"{job}: obstore, async"] = partial(clients.obstore_async, spans)
    ways["an epoch: feedrate.Loader"] = lambda: sum(1 for _ in feedrate.Loader(url, workload="raw"))
    target, data = S3Path(files.object(0).bucket, "measure-upload"), bytes(_UPLOAD_BYTES)

    def upload() -> None:
        with uploading(target) as sink:
            for start in range(0, len(data), 1 << 20):
                sink.write(memoryview(data)[start : start + (1 << 20)])

    ways["an upload: ours"] = upload
    ways["an upload: obstore"] = lambda: clients.store.put(target.key, data, chunk_size=1 << 24)
    return ways, {own.__name__: partial(own, samples[0]) for own in (clients.ours, clients.obstore)}


def _after_fork(read: Callable[[], Any]) -> str:
    if not (child := os.fork()):
        signal.alarm(_FORK_TIMEOUT_S)
        try:
            read()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "works", -signal.SIGALRM: "hangs"}.get(code, "fails")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/measure reading", description=__doc__)
    parser.add_argument("url", help="such as s3://feedrate/pets/tar")
    ways, forked = _ways(parser.parse_args().url)
    found: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for _ in range(_ROUNDS):
        for name, work in ways.items():
            start, cpu = time.perf_counter(), time.process_time()
            try:
                work()
            except Exception as error:
                print(f"{name} gave up: {type(error).__name__}")
            else:
                found[name].append((time.perf_counter() - start, time.process_time() - cpu))
    for name, rounds in found.items():
        wall_s, cpu_s = map(median, zip(*rounds, strict=True))
        print(f"{name:38}{wall_s:8.3f} s{cpu_s:8.3f} CPU s, in {len(rounds)} of {_ROUNDS} rounds")
    for name, read in forked.items():
        print(f"after a fork: {name} {_after_fork(read)}")


if __name__ == "__main__":
    main()
