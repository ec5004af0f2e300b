"""Runs the pipeline on many tiny images, and prints each step's jobs, time and peak memory."""

import argparse
import io
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

_CLASSES, _PICTURES, _SIDE = 1000, 256, 40
_EVERY_S = 0.2


@dataclass
class Job:
    step: str
    seconds: float = 0.0
    cpu_s: float = 0.0
    peak_bytes: int = 0


def make_source(root: Path, samples: int) -> None:
    """JPEGs of 2.2 KB. Each ends with its own number, so that no two are the same."""
    random, pictures = np.random.default_rng(0), []
    for _ in range(_PICTURES):
        pixels = random.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
        pictures.append(file.getvalue())
    for label in range(min(_CLASSES, samples)):
        (root / f"class{label}").mkdir(parents=True)
        for n in range(label, samples, _CLASSES):
            (root / f"class{label}/{n}.jpg").write_bytes(pictures[n % _PICTURES] + b"%d" % n)


def _peak(process: psutil.Process, alone: bool) -> int:
    """The kernel's own peak for one process; for a tree, the sum of its members' shares now."""
    if alone:
        status = Path(f"/proc/{process.pid}/status").read_text()
        return 1024 * int(status.partition("VmHWM:")[2].split()[0])
    return sum(p.memory_full_info().pss for p in (process, *process.children(recursive=True)))


def watch(run: psutil.Popen) -> list[Job]:
    jobs = {run.pid: Job("snakemake")}
    while run.poll() is None:
        with suppress(psutil.Error):
            for process in (run, *run.children(recursive=True)):
                with suppress(psutil.Error, OSError, IndexError):
                    if process.pid not in jobs and process.cmdline()[2].endswith("launch.py"):
                        jobs[process.pid] = Job(process.cmdline()[3])
                    if job := jobs.get(process.pid):
                        job.seconds = time.time() - process.create_time()
                        job.cpu_s = sum(process.cpu_times()[:2])
                        alone = job.step not in ("bench", "final")
                        job.peak_bytes = max(job.peak_bytes, _peak(process, alone))
        time.sleep(_EVERY_S)
    return [*jobs.values()]


def main() -> int:
    parser = argparse.ArgumentParser("scripts/measure scale", description=__doc__)
    parser.add_argument("samples", type=int)
    parser.add_argument("folder", type=Path, help="for the source, which is kept, and the results")
    asked, rest = parser.parse_known_args()
    if not (source := asked.folder / "source").exists():
        make_source(source, asked.samples)
    settings = [f"source={source}", f"outdir={asked.folder}/results", "preset=quick"]
    command = [sys.executable, "-m", "feedrate", "run", *rest, "--config", *settings]
    run = psutil.Popen(command, stdin=subprocess.DEVNULL)
    steps: defaultdict[str, list[Job]] = defaultdict(list)
    for job in watch(run):
        steps[job.step].append(job)
    print(f"{'step':12} jobs  seconds    CPU s  peak MB")
    for step, jobs in steps.items():
        sums = (f"{sum(vars(job)[key] for job in jobs):8.0f}" for key in ("seconds", "cpu_s"))
        print(f"{step:12} {len(jobs):4}", *sums, f"{max(j.peak_bytes for j in jobs) / 1e6:8.0f}")
    return run.returncode


if __name__ == "__main__":
    sys.exit(main())
