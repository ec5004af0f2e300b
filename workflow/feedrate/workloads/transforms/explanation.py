"""Says which steps of a transform run natively, which in Python, and what they cost."""

import time
from dataclasses import replace
from itertools import groupby

import numpy as np

from feedrate.workloads.assembly import Assembly
from feedrate.workloads.backends import native_decoder
from feedrate.workloads.decoder import Columns, Decoder, Undecodable
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Workload
from feedrate.workloads.transforms.native import NativeTransform
from feedrate.workloads.transforms.view import View, name_of

TIMED_SAMPLES = 32


def _cpu_ms(decoder: Decoder, columns: Columns) -> float:
    """For one sample, in this thread. The first one runs twice, to warm up."""
    spent = []
    for n in (0, *range(len(columns[0]))):
        start, one = time.thread_time(), [[column[n]] for column in columns]
        try:
            decoder.run(one, 0, SampleRng(0, 0, np.array([n]), decoder.draws), Assembly(1))
        except Undecodable as error:
            raise Undecodable(str(error), n) from error.__cause__
        spent.append(time.thread_time() - start)
    return 1000 * float(np.mean(spent[1:]))


def _view_lines(view: View) -> list[str]:
    lines = (
        [f"Native: {', '.join(['decode', *view.translated])}."] if view.ops or not view.rest else []
    )
    if view.rest:
        steps = view.rest if view.ops else (*view.translated, *view.rest)
        names = ", ".join(step if isinstance(step, str) else name_of(step) for step in steps)
        lines.append(
            f"In Python: {names}. {name_of(view.rest[0])} has no native op, as {view.reason}."
        )
    return lines


def explanation(workload: Workload, columns: Columns) -> str:
    """`workload` has been translated, and `columns` are some samples to time. It may raise
    `Undecodable`.
    """
    lines, first = [], 1
    for view, alike in groupby(workload.views):
        last = first + len([*alike]) - 1
        title = f"View {first}. " if first == last else f"Views {first} to {last}. "
        lines += [(title if workload.lists_views else "") + line for line in _view_lines(view)]
        first = last + 1
    whole = _cpu_ms(native_decoder(workload), columns)
    cost = f"A sample takes {whole:.1f} ms of CPU"
    if any(view.rest for view in workload.views) and any(view.ops for view in workload.views):
        start = replace(workload, views=tuple(replace(view, rest=()) for view in workload.views))
        cost += (
            f", {max(whole - _cpu_ms(NativeTransform(start), columns), 0):.1f} of them in Python"
        )
    return "\n".join([*lines, f"{cost}."])
