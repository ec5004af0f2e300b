"""What runs in a fresh process. The job itself stays free of torch, so it imports these lazily."""

from typing import Any

from feedrate.bench.subject import Subject


def check(subject: Subject, epochs: int = 2) -> dict[str, Any]:
    from feedrate.bench import delivery

    return delivery.check(subject, epochs)


def doubts(subject: Subject) -> dict[str, str]:
    from feedrate.bench import cache

    task = subject.task()
    return cache.doubts(task.dataset.data_files(task.indices))
