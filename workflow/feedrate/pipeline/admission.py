"""The checks that need the source's listing. They run at the start, or in the job that lists."""

from feedrate.pipeline import estimate, replacement
from feedrate.pipeline.run import Run


def admit(run: Run) -> str:
    """Gives the estimate, or "" if there is nothing to do."""
    assert run.survey
    replacement.check_mounted(run.settings, run.survey, run.outdir, run.converted)
    needs = estimate.disk(run)
    if run.invocation.executes and run.settings.disk_check:
        estimate.refuse_small_disks(needs)
    return estimate.line(run, needs)
