"""A flame graph of the loader's process and its workers, from py-spy."""

import ctypes
import math
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from feedrate.adapters import DALI
from feedrate.bench.cells import WARM
from feedrate.bench.profile import driving
from feedrate.bench.trial_config import TrialConfig
from feedrate.errors import Unsupported

_PR_SET_PTRACER = 0x59616D61
_RATE = 200
_PROCESS = re.compile(r"process (\d+):&quot;[^<]*?(?= \([\d,]+ samples|</text>)")
# Told to follow subprocesses, it reports one that it may not read as not found.
_REFUSALS = ("no python processes", "permission", "not permitted", "requires root")
_REMEDY = (
    "py-spy may not read the loader's memory. In a container add --cap-add SYS_PTRACE; "
    "on Linux kernel.yama.ptrace_scope must be 0 or 1; on macOS it needs root."
)


def _admit_our_children() -> None:
    """Many distributions let only an ancestor trace a process, unless it names another."""
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        arguments = [*map(ctypes.c_ulong, (os.getpid(), 0, 0, 0))]
        prctl(_PR_SET_PTRACER, *arguments)
        os.register_at_fork(after_in_child=lambda: prctl(_PR_SET_PTRACER, *arguments))


def _why(output: str) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    error = next((line for line in lines if line.startswith("Error")), lines[-1] if lines else "")
    if any(words in output.lower() for words in _REFUSALS):
        return _REMEDY
    return f"py-spy failed: {error or 'it gave no reason'}"


def _named(process: re.Match[str]) -> str:
    """In place of its command line, which is the fork server's for all of them."""
    return f"{'main process' if int(process[1]) == os.getpid() else 'worker'} {process[1]}"


def record(config: TrialConfig, seconds: float) -> str:
    places = os.pathsep.join([os.environ.get("PATH", ""), sysconfig.get_path("scripts")])
    if not (program := shutil.which("py-spy", path=places)):
        raise Unsupported("py-spy is not installed: pip install py-spy")
    _admit_our_children()
    with tempfile.TemporaryDirectory() as folder, driving.endless(config) as stream:
        next(stream)  # by now the workers are there
        command = [program, "record", f"--pid={os.getpid()}", "--subprocesses", "--nonblocking"]
        command += [f"--rate={_RATE}", f"--duration={math.ceil(seconds)}", "--output=flame.svg"]
        # Waiting for storage is worth seeing, and under DALI Python may do nothing else.
        if config.cache != WARM or config.loader == DALI:
            command.append("--idle")
        with open(log := Path(folder, "log"), "w") as file:
            spy = subprocess.Popen(command, cwd=folder, stdout=file, stderr=file)
        while spy.poll() is None:
            next(stream)
        graph = Path(folder, "flame.svg")
        if spy.returncode or not graph.exists():
            raise Unsupported(_why(log.read_text(errors="replace")))
        text = graph.read_text(errors="replace")
    if config.settings.get("workers") and not {*_PROCESS.findall(text)} - {str(os.getpid())}:
        raise Unsupported(f"py-spy saw no worker. Perhaps {_REMEDY}")
    return _PROCESS.sub(_named, text)
