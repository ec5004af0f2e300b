"""Runs a command inside the private cluster, cancels it in mid-conversion, and runs it again."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def finished():
    return {
        str(path.with_suffix(".tar").name) for path in Path().glob("*/.feedrate/conv*/*/shards/t*")
    }


first = subprocess.Popen(sys.argv[1:])
while first.poll() is None and len(finished()) < 5:
    time.sleep(0.02)
subprocess.run(["scancel", "--partition=main"], check=True)
first.wait()
kept = {name: Path("data/tar", name).stat().st_mtime_ns for name in finished()}
second = subprocess.run(sys.argv[1:])
jobs = Path(os.environ["CLUSTER_JOB_LOG"]).read_text().splitlines()
told = {"codes": [first.returncode, second.returncode], "kept": kept, "jobs": jobs}
Path("told.json").write_text(json.dumps(told))
