"""What runs in a fresh process. The job itself stays free of torch, so it imports these lazily."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedrate.bench.diagnosis import labels
from feedrate.bench.subject import Subject
from feedrate.bench.trial import run_trial
from feedrate.errors import Unsupported
from feedrate.loaders import CPU


def ceiling(subject: Subject, name: str, seconds: float) -> dict[str, Any]:
    from feedrate.bench.diagnosis import decoding, handover, storage

    if name != labels.HANDOVER:  # no other reaches the GPU
        subject = replace(subject, device=CPU)
    if name in (labels.OPENS, labels.READS):
        return storage.requests(subject, seconds, opens=name == labels.OPENS)
    return {
        labels.BANDWIDTH: storage.bandwidth,
        labels.DECODING: decoding.decoding,
        labels.HANDOVER: handover.handover,
    }[name](subject, seconds)


def _core_of(processor: int) -> tuple[int, int]:
    """Keeps a core's threads together: without, half of the processors may be all the cores."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list")
    with suppress(OSError, ValueError):
        return int(re.split("[,-]", siblings.read_text())[0]), processor
    return processor, processor


def on_cores(subject: Subject, cores: int, window_s: float) -> dict[str, Any]:
    if not hasattr(os, "sched_setaffinity"):
        raise Unsupported("this system cannot hold a process to some of its cores")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0), key=_core_of)[:cores])
    return run_trial(replace(subject, cores=cores), window_s)
