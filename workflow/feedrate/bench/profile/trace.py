"""A torch.profiler trace, with the stages of every thread and worker on the same timeline."""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from feedrate.bench.profile import driving
from feedrate.bench.profile.stopwatch import Span, Stopwatch
from feedrate.bench.trial_config import TrialConfig

_LEAST_BATCHES, _MOST_BATCHES = 3, 50
_START = "start of the profile"


def _event(span: Span, process: int, offset_us: float) -> dict[str, Any]:
    where = {"ph": "X", "cat": "stage", "name": span.stage, "pid": process, "tid": span.thread}
    return where | {"ts": 1e6 * span.start + offset_us, "dur": 1e6 * (span.end - span.start)}


def record(config: TrialConfig, seconds: float) -> str:
    from torch import profiler

    with Stopwatch().recording() as spans, driving.endless(config) as stream:
        next(stream)  # so that the workers are forked without the profiler
        with profiler.profile(activities=[profiler.ProfilerActivity.CPU]) as session:
            for _ in range(2):  # the first is slow to enter
                with profiler.record_function(_START):
                    start = time.perf_counter()
            done = driving.after(seconds)
            for number in range(1, _MOST_BATCHES + 1):
                with profiler.record_function("next batch"):
                    next(stream)
                if number >= _LEAST_BATCHES and done():
                    break
            end = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        session.export_chrome_trace(str(path := Path(folder, "trace.json")))
        trace = json.loads(path.read_bytes())

    # torch.profiler sees only the thread that starts it, and has a clock of its own.
    events = trace["traceEvents"]
    offset_us = max(event["ts"] for event in events if event["name"] == _START) - 1e6 * start
    for process, own in spans.items():
        events += [_event(s, process, offset_us) for s in own if s.end > start and s.start < end]
        if process != os.getpid():
            name = {"name": "process_name", "args": {"name": "DataLoader worker"}}
            events.append({"ph": "M", "pid": process, **name})
    return json.dumps(trace)
