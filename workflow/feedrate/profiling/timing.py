"""Times the stages of a cell."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from feedrate.bench.subject import Subject
from feedrate.profiling import driving
from feedrate.profiling.driving import Window
from feedrate.profiling.stages import Cost, Stages
from feedrate.profiling.stopwatch import Span


def costs(spans: Iterable[Span], window: Window) -> dict[str, Cost]:
    """Of a span that crosses an end of the window, the part inside counts."""
    wall, cpu = defaultdict[str, float](float), defaultdict[str, float](float)
    for span in spans:
        if (inside := min(span.end, window.end) - max(span.start, window.start)) > 0:
            used = min(inside, span.cpu_s * inside / (span.end - span.start))
            wall[span.stage] += used if span.waits else inside
            cpu[span.stage] += used
    return {name: Cost(wall[name] / window.samples, cpu[name] / window.samples) for name in wall}


def in_place(subject: Subject, seconds: float) -> Stages:
    """All that Python does. DALI's own threads are in `other`."""
    from feedrate.profiling.marks import stopwatch

    with stopwatch(subject.task()).recording() as spans:
        window = driving.timed(subject, seconds)
    found = costs(chain(*spans.values()), window)
    return Stages(found, window.cpu_s / window.samples, window.samples, window.end - window.start)
