"""Runs a function in a fresh process, and ends that process's whole tree afterwards."""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

from feedrate.errors import FeedrateError, Unsupported, describe

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_pulse: Any = None

UNLIKE = "the pixels differ from Pillow's"  # how that kind of `Wrong` starts


class Wrong(FeedrateError):
    """A loader delivered something other than the dataset."""


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str = ""
    value: Any = None


def beat() -> None:
    """Tell the parent that work goes on. The timeout counts from the last beat."""
    if _pulse is not None:
        _pulse.value += 1


@cache
def _context() -> Any:
    # A loader's parallelism must come from its settings, not from what Snakemake gave the job.
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "feedrate.bench.preload"])
    return context


def isolated(function: Callable[..., Any], *arguments: Any, timeout: float) -> Outcome:
    context = _context()
    receiver, sender = context.Pipe(duplex=False)
    pulse = context.RawValue("q", 0)
    process = context.Process(target=_child, args=(sender, pulse, function, arguments))
    process.start()
    sender.close()
    try:
        seen, since = 0, time.monotonic()
        # Workers inherit the pipe, so it may stay open after the process has died.
        while not receiver.poll(0.5) and process.is_alive():
            if pulse.value != seen:
                seen, since = pulse.value, time.monotonic()
            elif time.monotonic() - since > timeout:
                return Outcome("timeout", f"no batch came for {timeout:g} s")
        with suppress(EOFError):
            if receiver.poll():
                return receiver.recv()
        process.join(5)
        return Outcome("failed", _death(process.exitcode))
    finally:
        _end_tree(process.pid)
        process.kill()
        process.join()
        receiver.close()


def _end_tree(pid: int) -> None:
    """Waits for the ends too: a page that a dying worker still maps cannot be evicted."""
    members: list[psutil.Process] = []
    with suppress(psutil.Error):
        members = psutil.Process(pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    deadline = time.monotonic() + 5
    for member in members:  # one may have left the group
        with suppress(psutil.Error):
            member.kill()
            while member.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.002)


def _death(code: int | None) -> str:
    if code is None or code >= 0:
        return f"the process exited with status {code} and no result"
    name = signal.Signals(-code).name
    lack = {"SIGKILL": "memory", "SIGBUS": "shared memory (/dev/shm)"}.get(name)
    return f"the process was ended by {name}" + (f", perhaps for lack of {lack}" if lack else "")


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _child(sender: Connection, pulse: Any, function: Callable[..., Any], arguments: Any) -> None:
    global _pulse
    _pulse = pulse
    os.setsid()
    with suppress(OSError):  # when memory runs out, the kernel should end a trial and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        outcome = Outcome("ok", value=function(*arguments))
    except Unsupported as error:
        outcome = Outcome("unsupported", str(error))
    except Wrong as error:
        outcome = Outcome("wrong", str(error))
    except Exception as error:
        traceback.print_exc()
        # Errors from workers and from DALI carry a traceback, and end with the cause.
        text = describe(error)
        outcome = Outcome("failed", text if len(text) < 400 else f"{text[:90]} ... {text[-300:]}")
    sender.send(outcome)
