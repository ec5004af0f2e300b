"""Tells Snakemake when a SLURM job has ended, in place of the SLURM plugin's check with squeue.

The plugin waits for ever for a job that SLURM has forgotten (it asks as seldom as every 180 s, and
`MinJobAge` may be less), or that stays PREEMPTED or NODE_FAIL because it was not requeued. And when
squeue fails, it loses track of every job.
"""

import os
import subprocess
from collections.abc import AsyncIterator, Sequence
from typing import Any

# A job that is requeued goes straight to PENDING, so these are final.
_FAILED = "BOOT_FAIL CANCELLED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT".split()
_COMPLETED = "COMPLETED"
_CLUSTER_RESOURCES = ("cluster", "clusters", "slurm_cluster")
_QUERY_TIMEOUT_S, _LONGEST_WAIT_S = 60, 60


def _states(ids: Sequence[str]) -> dict[str, str] | None:
    """Of those that SLURM still knows. None if it did not answer."""
    command = ["squeue", "--noheader", "--array", "--states=all", "--format=%i %T"]
    unfiltered = {name: value for name, value in os.environ.items() if name[:7] != "SQUEUE_"}
    try:
        reply = subprocess.run(
            [*command, f"--jobs={','.join(ids)}"],
            env=unfiltered,
            capture_output=True,
            text=True,
            timeout=_QUERY_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return None
    if reply.returncode:  # squeue fails if it is asked for one job, and does not know it
        return {} if "Invalid job id" in reply.stderr else None
    return dict(line.partition(" ")[::2] for line in reply.stdout.splitlines())


def _still_active(executor: Any, jobs: Sequence[Any]) -> list[Any]:
    """Reports the others to Snakemake."""
    states = _states([job.external_jobid for job in jobs]) if jobs else {}
    if states is None:
        return [*jobs]
    active = []
    for job in jobs:
        state, log = states.get(job.external_jobid), job.aux["slurm_logfile"]
        if state in _FAILED:
            message = f"SLURM job {job.external_jobid} ended as {state}. "
            executor.report_job_error(job, msg=message, aux_logs=[str(log)])
        elif state in (_COMPLETED, None):
            # A forgotten job may have failed. Snakemake then misses its receipt, and retries it.
            executor.report_job_success(job)
            if state and not executor.workflow.executor_settings.keep_successful_logs:
                log.unlink(missing_ok=True)
        else:
            active.append(job)
    return active


def install() -> None:
    """Jobs on another cluster, and `--slurm-status-command sacct`, stay with the plugin."""
    from snakemake_executor_plugin_slurm import Executor

    original = Executor.check_active_jobs

    async def check_active_jobs(self: Any, jobs: list[Any]) -> AsyncIterator[Any]:
        settings = self.workflow.executor_settings
        elsewhere = any(j.job.resources.get(name) for j in jobs for name in _CLUSTER_RESOURCES)
        if elsewhere or settings.status_command != "squeue":
            async for job in original(self, jobs):
                yield job
            return
        active, wait = _still_active(self, jobs), settings.init_seconds_before_status_checks
        if jobs and len(active) == len(jobs):
            wait = max(wait, min(1.5 * self.next_seconds_between_status_checks, _LONGEST_WAIT_S))
        self.next_seconds_between_status_checks = wait
        for job in active:
            yield job

    Executor.check_active_jobs = check_active_jobs
