"""What runs in a fresh process. The job itself stays free of torch, so it imports these lazily."""

from typing import Any

from feedrate.bench.subject import Subject


def check(subject: Subject, epochs: int = 2) -> dict[str, Any]:
    from feedrate.bench import delivery

    return delivery.check(subject, epochs)


def residency(subject: Subject) -> float:
    from feedrate.bench import cache

    return cache.warm(cache.data_files(subject.task().dataset))
