"""What runs in a fresh process. The job itself stays free of torch, so it imports these lazily."""

from typing import Any

from feedrate.bench.subject import Subject


def check(subject: Subject, epochs: int = 2) -> dict[str, Any]:
    from feedrate.bench import delivery

    return delivery.check(subject, epochs)


def census(subject: Subject, ranks: list[dict[str, Any]]) -> dict[str, Any]:
    """From what `check` gave on each rank."""
    from feedrate.bench.census import Census

    found = Census(subject.task()).judge([rank["epochs"] for rank in ranks])
    least_db = min(filter(None, (rank["least_db"] for rank in ranks)), default=None)
    return found | {"least_db": least_db, "note": max(rank["note"] for rank in ranks)}


def doubts(subject: Subject) -> dict[str, str]:
    from feedrate.bench import cache

    task = subject.task()
    return cache.doubts(task.dataset.data_files(task.samples.records(task.indices)))
