"""Reads one sharded dataset on S3 in several ways: what the server can give, and what we get."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import Any

import botocore.session
from botocore.config import Config

import feedrate
from feedrate.records.spans import SpanObjects
from feedrate.sequences import in_order
from feedrate.storage import AT_ONCE

_ROUNDS, _MOST_SAMPLES = 7, 1000


def main() -> None:
    parser = argparse.ArgumentParser("scripts/measure reading", description=__doc__)
    parser.add_argument("url", help="such as s3://feedrate/pets/tar")
    dataset = feedrate.open(parser.parse_args().url)
    files, spans = dataset.files, dataset.spans["image"]
    assert isinstance(files, SpanObjects)
    config = Config(max_pool_connections=AT_ONCE)
    client = botocore.session.get_session().create_client("s3", config=config)
    shards = [(number, 0, files.object(number).size()) for number in range(len(files))]
    samples, room = spans[:_MOST_SAMPLES].tolist(), bytearray(max(s for *_, s in shards))

    def ours(span: Any) -> None:
        files.read_into(span[0], span[1], memoryview(room)[: span[2]])

    def theirs(span: Any) -> None:
        path, wanted = files.object(span[0]), f"bytes={span[1]}-{span[1] + span[2] - 1}"
        client.get_object(Bucket=path.bucket, Key=path.key, Range=wanted)["Body"].read()

    def epoch() -> int:
        return sum(len(batch["index"]) for batch in feedrate.Loader(dataset, workload="raw"))

    def ceiling() -> int:
        [*in_order(ours, shards, AT_ONCE)]
        return len(dataset)

    ways: dict[str, Callable[[], int]] = {
        "whole shards at once, thrown away": ceiling,
        "feedrate.Loader, shuffled": epoch,
        "a request a sample, our client": lambda: len([*in_order(ours, samples, AT_ONCE)]),
        "a request a sample, botocore": lambda: len([*in_order(theirs, samples, AT_ONCE)]),
    }
    found: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for _ in range(_ROUNDS):
        for name, read in ways.items():
            start, cpu = time.perf_counter(), time.process_time()
            count = read()
            found[name].append(
                (count / (time.perf_counter() - start), (time.process_time() - cpu) / count)
            )
    for name, rounds in found.items():
        rate, cpu_s = map(median, zip(*rounds, strict=True))
        print(f"{name:36}{rate:10,.0f} samples/s{1000 * cpu_s:8.3f} CPU ms a sample")


if __name__ == "__main__":
    main()
