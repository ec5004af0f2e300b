"""Commands with deadlines, and the results file, which is rewritten whenever one ends."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
OUT_OF_TIME, NOT_RUN = "OUT OF TIME", "NOT RUN"
_MOST_LINES = 300


@dataclass(frozen=True)
class Result:
    status: str
    output: str = ""
    seconds: float = 0


def run(command: Sequence[str], variables: Mapping[str, str], folder: Path, limit: float) -> Result:
    """Ends the command, and all that it started, after `limit` seconds."""
    if limit <= 0:
        return Result(NOT_RUN, "No time was left for it.")
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = FAILED if process.wait(limit) else PASSED
        except subprocess.TimeoutExpired:
            status = OUT_OF_TIME
        finally:  # with no wait, as a process that hangs in the GPU's driver may not end
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return Result(status, log.read().strip(), time.monotonic() - start)


def _shortened(output: str) -> str:
    lines, half = output.splitlines(), _MOST_LINES // 2
    return (
        output if len(lines) <= _MOST_LINES else "\n".join([*lines[:half], "...", *lines[-half:]])
    )


class Results:
    def __init__(self, path: Path, steps: Sequence[str]) -> None:
        self._path, self._lock = path, threading.Lock()
        self._results = dict.fromkeys(steps, Result(NOT_RUN))
        self._write()

    @property
    def good(self) -> bool:
        return all(result.status in (PASSED, SKIPPED) for result in self._results.values())

    def add(self, step: str, result: Result) -> None:
        with self._lock:
            self._results[step] = result
            self._write()
            print(f"{result.status:<12}{result.seconds:4.0f} s  {step}", flush=True)

    def _write(self) -> None:
        lines = ["# scripts/check-gpu", "", "| step | result | seconds |", "|---|---|--:|"]
        lines += (f"| {step} | {r.status} | {r.seconds:.0f} |" for step, r in self._results.items())
        for step, result in self._results.items():
            if result.output:
                lines += ["", f"## {step}", "", "````", _shortened(result.output), "````"]
        self._path.write_text("\n".join(lines) + "\n", encoding="utf-8")
