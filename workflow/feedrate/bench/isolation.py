"""Runs a function in a fresh process, and ends that process's whole tree afterwards."""

import multiprocessing.forkserver
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from feedrate.errors import StorageError, Unsupported, Wrong, describe, log_traceback
from feedrate.storage.retries import NOT_ANSWERING

# A loader's parallelism must come from its settings, not from what Snakemake gave the job.
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
_PRELOAD = "feedrate.bench.preload"
_pulse: Any = None
_parent: Connection | None = None  # in a process that is one of several ranks
AT_BARRIER, GO, STOP = "at barrier", "go", "stop"
LOST = "lost"  # a status that is never logged: the server failed, and not the loader

PIXELS_DIFFER = "the pixels differ from Pillow's"  # how that kind of `Wrong` starts


@dataclass(frozen=True)
class Outcome:
    status: str
    reason: str = ""
    value: Any = None


def heartbeat() -> None:
    """Tell the parent that work goes on. The timeout counts from the last one."""
    if _pulse is not None:
        _pulse.value += 1


def enter_barrier() -> Callable[[float | None], bool]:
    """Tell the other ranks that this one is here. Gives a wait, in seconds, for all of them."""
    if (parent := _parent) is None:
        return lambda _: True
    parent.send(AT_BARRIER)
    return lambda seconds: parent.poll(seconds) and parent.recv() == GO


def barrier() -> None:
    enter_barrier()(None)


@cache
def _context() -> Any:
    os.environ.update(ONE_THREAD)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([_PRELOAD])
    return context


def start_fork_server(modules: Sequence[str]) -> None:
    """Unless it runs already. It imports these too, if they are installed, while we go on."""
    _context().set_forkserver_preload([*modules, _PRELOAD])
    multiprocessing.forkserver.ensure_running()


def isolated(
    function: Callable[..., Any],
    *arguments: Any,
    timeout: float,
    job: Connection | None = None,
    fork: bool = False,
) -> Outcome:
    """For one of several ranks, `job` is the line over which they meet, or are stopped.

    With `fork`, this process is itself as clean as the fork server.
    """
    context: Any = multiprocessing.get_context("fork") if fork else _context()
    receiver, sender = context.Pipe()
    pulse = context.RawValue("q", 0)
    work = (function, arguments, dict(os.environ))  # the fork server's is that of its start
    process = context.Process(target=_child, args=(sender, pulse, bool(job), *work))
    process.start()
    sender.close()
    try:
        seen, since, waiting = 0, time.monotonic(), False
        # Workers inherit the pipe, so it may stay open after the process has died.
        while (ready := wait([receiver, job] if job else [receiver], 0.5)) or process.is_alive():
            if job and job in ready and job.recv() == STOP:
                return Outcome("failed", "another rank failed")
            try:
                if job in ready:
                    waiting = False
                    receiver.send(GO)
                if receiver in ready and (message := receiver.recv()) != AT_BARRIER:
                    return message
            except (EOFError, ConnectionError):
                break
            if job and receiver in ready:
                waiting = True
                job.send(AT_BARRIER)
            if pulse.value != seen or waiting or ready:
                seen, since = pulse.value, time.monotonic()
            elif time.monotonic() - since > timeout:
                return Outcome("timeout", f"no batch came for {timeout:g} s")
        process.join(5)
        with suppress(EOFError, ConnectionError):
            if receiver.poll() and isinstance(message := receiver.recv(), Outcome):
                return message
        return Outcome("failed", death(process.exitcode))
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


def death(code: int | None) -> str:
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


def attempt(function: Callable[..., Any], arguments: Any) -> Outcome:
    try:
        return Outcome("ok", value=function(*arguments))
    except Unsupported as error:
        return Outcome("unsupported", str(error))
    except Wrong as error:
        return Outcome("wrong", str(error))
    except Exception as error:
        log_traceback()
        # Errors from workers and from DALI carry a traceback, and end with the cause.
        text = describe(error)
        if isinstance(error, StorageError) or NOT_ANSWERING in text:
            lines = [line for line in str(error).splitlines() if NOT_ANSWERING in line] or [text]
            return Outcome(LOST, lines[-1].rpartition("StorageError: ")[2])
        return Outcome("failed", text if len(text) < 400 else f"{text[:90]} ... {text[-300:]}")


def _child(
    sender: Connection, pulse: Any, ranked: bool, function: Any, arguments: Any, environment: Any
) -> None:
    global _pulse, _parent
    _pulse, _parent = pulse, sender if ranked else None
    os.environ.update(environment)
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with suppress(OSError):  # when memory runs out, the kernel should end a trial and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sender.send(attempt(function, arguments))
