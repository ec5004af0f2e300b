"""The step `try_transform`: runs the user's code on some samples, before anything is converted."""

import numpy as np

from feedrate import usercode
from feedrate.console import say
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline.conversion_steps import scanned_table
from feedrate.pipeline.job_params import Receipt, TimedParams
from feedrate.records.table import Table
from feedrate.records.windows import ReadOptions
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.backends import native_decoder
from feedrate.workloads.decoder import Undecodable
from feedrate.workloads.recipes import workload_for
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Workload
from feedrate.workloads.transforms.explanation import TIMED_SAMPLES, explanation


def _explained(table: Table, workload: Workload) -> str:
    records = [*table.records(0, min(len(table), TIMED_SAMPLES))]
    columns = [[record.get(field.name) for _, record in records] for field in workload.inputs]
    decoder, count = native_decoder(workload), len(records)
    try:
        decoder.run(columns, 0, SampleRng(0, 0, np.arange(count)), Assembly(count))
    except Undecodable as error:
        name = quoted(records[error.position][0].name)
        raise FeedrateError(f"the transform failed on {name}: {error}") from None
    return explanation(decoder.workload, columns)


def try_transform(job: TimedParams) -> Receipt:
    """Its receipt says, for each workload, which steps run natively and what the others cost."""
    options, table = job.options, scanned_table(job)
    if options.baseline:
        usercode.load(options.baseline)
    view, explained = ReadOptions(**options.view), {}
    # `loader.py` evaluates too, so a transform that was given for that is tried even if not timed.
    for name in dict.fromkeys([*options.workloads, *(["eval"] if view.eval_transform else [])]):
        if name != "raw" and (view.transform or view.eval_transform) and not options.function(name):
            workload = workload_for(table.schema, view, name, scaled_decoding=True)
            if workload.transform is not None:
                explained[name] = _explained(table, workload)
                for line in explained[name].splitlines():
                    say(f"{name}: {line}")
    return {"explained": explained}
