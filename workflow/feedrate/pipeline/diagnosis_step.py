"""The step that measures why the result is what it is."""

from feedrate.bench.trials import TrialLog
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import DIAGNOSE, trials_name


def diagnose(job: Job) -> Receipt:
    TrialLog(job.outdir.output(trials_name(DIAGNOSE)), "").save()
    return {"target_rate": job.target_rate}
