"""The profile sees a job's end, with stand-ins for SLURM's commands that answer as it documents."""

import os

import pytest

from making import class_folders
from running import SNAKEMAKE, command

# Job 1 is preempted and not requeued. Job 2 dies, and job 3 runs; MinJobAge has passed for both.
COMMANDS = {
    "sbatch": """
        echo >>jobs; number=$(wc -l <jobs); script=$(cat)
        [ $number -lt 3 ] || SLURM_JOB_ID=$number sh -c "$script" >job.log 2>&1
        echo $number
    """,
    "squeue": """
        [ -e asked ] || { touch asked; echo "Socket timed out on send/recv operation" >&2; exit 1; }
        case "$*" in
            *--jobs=1) echo "1 PREEMPTED" ;;
            *--jobs=*) echo "slurm_load_jobs error: Invalid job id specified" >&2; exit 1 ;;
            *) echo "1|PREEMPTED" ;;
        esac
    """,
    "srun": 'while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"',
    "scontrol": 'echo "MinJobAge = 30 sec"',
    "sacctmgr": "echo feedrate",
    "sinfo": "echo main",
    "scancel": "",
}


@pytest.mark.slow
def test_a_preempted_job_and_a_forgotten_one_are_seen_to_end(tmp_path, source):
    class_folders(source, 3)
    (tmp_path / "bin").mkdir()
    for name, script in COMMANDS.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    profile = ["--workflow-profile=slurm", "--slurm-init-seconds-before-status-checks=1"]
    profile += ["--latency-wait=0", "--seconds-between-status-checks=1"]
    profile += ["--default-resources", "slurm_account=feedrate", "slurm_partition=main"]
    run = ["timeout", "120", *SNAKEMAKE, "list_source", *profile, "--config", "source=source"]
    path = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    text = command(*run, cwd=tmp_path, env=path, check=True).text
    assert (tmp_path / "jobs").read_text() == "\n" * 3 and "scan: listed" in text, text
