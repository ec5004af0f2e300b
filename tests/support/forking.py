"""A server that imports a program's libraries once, and forks a process for each run of it.

Those imports take longer than most runs. `forking_client.py` is the command that asks for a run.
There is a server for Snakemake, one for its jobs, and one for their trials, so that each process
holds only the heavy libraries that it would have imported itself.
"""

import atexit
import fcntl
import gc
import marshal
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path
from select import select

_MOST_FILES = 64
_WORKFLOW = str(Path(__file__).parents[2] / "workflow")


def prepare_snakemake(folder):
    from snakemake.cli import get_argument_parser

    from feedrate.pipeline import run

    get_argument_parser()  # which imports the plugins
    import_module("smart_open")
    import_module("feedrate.pipeline.hooks")
    launcher = run.launcher
    run.launcher = lambda conda: [f"{folder}/jobs", *launcher(conda)[1:]]


def prepare_jobs(folder):
    for name in ("job", "scan_steps", "conversion_steps", "timed_steps", "report_steps"):
        import_module(f"feedrate.pipeline.{name}")
    for name in ("feedrate.report.page.rendering", "pyarrow.parquet", "pandas"):
        import_module(name)
    multiprocessing.set_executable(f"{folder}/trials")


def prepare_trials(folder):
    import_module("feedrate.bench.preload")


def accept(listener):
    """Returns in a new process for each client. The server ends when its input closes."""
    waiters = []
    while listener in select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if waiter := os.fork():
            client.close()
            waiters = [pid for pid in (*waiters, waiter) if not os.waitpid(pid, os.WNOHANG)[0]]
            continue
        listener.close()
        if child := os.fork():
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            client.sendall(marshal.dumps(status))
            os._exit(0)
        return client
    os._exit(0)


def become(client):
    """Takes on the client's files, folder and environment, and gives its arguments."""
    with client, client.makefile("rb") as order:
        files = socket.recv_fds(client, 1, _MOST_FILES)[1]
        arguments, cwd, environment, numbers = marshal.loads(order.read())
    aside = [fcntl.fcntl(file, fcntl.F_DUPFD, max(numbers) + 1) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(aside, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    return arguments


def search_path():
    return {*os.environ.get("PYTHONPATH", "").split(os.pathsep)} - {"", _WORKFLOW}


def run(arguments):
    """As `python` would, and gives the exit status."""
    while arguments[0].startswith("-") and arguments[0] != "-c":
        arguments = arguments[1:]  # flags, which the server has too
    sys.argv = arguments
    try:
        if arguments[0] == "-c":
            exec(arguments[1], {"__name__": "__main__"})
        else:
            runpy.run_path(arguments[0], run_name="__main__")
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def leave():
    """After all other exit handlers. Taking the modules apart would take longer than a job."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    role, folder, listening = sys.argv[1:]
    status, imported_from = 1, search_path()
    atexit.register(leave)
    {"snakemake": prepare_snakemake, "jobs": prepare_jobs, "trials": prepare_trials}[role](folder)
    gc.freeze()
    arguments = become(accept(socket.socket(fileno=int(listening))))
    if search_path() != imported_from:  # where there may be a plugin, or another library
        os.execv(sys.executable, [sys.executable, *arguments])
    status = run(arguments)
