"""Runs of the pipeline beside a load that comes and goes."""

import multiprocessing
import subprocess
import sys
import time
from pathlib import Path
from random import Random

from feedrate import machine
from feedrate.durable import read_json

_SPELL_S = (1, 8)


def _come_and_go(seed: int) -> None:
    random = Random(seed)
    while True:
        end = time.monotonic() + random.uniform(*_SPELL_S)
        while time.monotonic() < end:
            pass
        time.sleep(random.uniform(*_SPELL_S))


def under_load(outdir: Path, runs: int, config: list[str]) -> bool:
    """On data whose limit is decoding, no run may advise converting, whatever else is running."""
    command = [sys.executable, "-m", "feedrate", "run", "-R", "all"]
    command += ["--config", f"outdir={outdir}", *config]
    advised = 0
    for number in range(runs):
        # One for each core. They have one seed, so they come and go together.
        loads = [
            multiprocessing.Process(target=_come_and_go, args=(number,), daemon=True)
            for _ in range(machine.cores())
        ]
        for load in loads:
            load.start()
        done = subprocess.run(command, capture_output=True, text=True)
        for load in loads:
            load.kill()
        if done.returncode:
            raise SystemExit(done.stderr)
        (answer,) = (line.strip() for line in done.stderr.splitlines() if "converting help" in line)
        advised += bool(read_json(outdir / "recommendation.json")["cost"]) or "? Yes" in answer
        spoiled = " (spoiled)" if "spoiled this run" in done.stderr else ""
        print(f"run {number + 1}: {answer}{spoiled}", flush=True)
    print(f"{advised} of {runs} runs advised converting.")
    return not advised
