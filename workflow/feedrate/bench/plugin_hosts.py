"""Trials of a plugin are forked from a process of its own environment, as ours from a server."""

import atexit
import gc
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from feedrate.bench import isolation
from feedrate.bench.isolation import AT_BARRIER, GO, Outcome
from feedrate.bench.trial_config import TrialConfig
from feedrate.plugins import environments, registry

_OURS = ("bench.entry", "bench.check.delivery", "bench.timing.trial", "adapters.plugin.adapter")
_LEAST_START_S = 120
_hosts: dict[str, tuple["subprocess.Popen[bytes]", Connection]] = {}


def isolated(
    function: Callable[..., Any],
    config: TrialConfig,
    *arguments: Any,
    timeout: float,
    job: Connection | None = None,
) -> Outcome:
    """As `isolation.isolated`, where the trial's loader can run."""
    if not (plugin := registry.plugins().get(config.loader)):
        return isolation.isolated(function, config, *arguments, timeout=timeout, job=job)
    if reason := environments.obstacle(plugin):
        return Outcome("unsupported", reason)
    if fresh := plugin.name not in _hosts or _hosts[plugin.name][0].poll() is not None:
        _hosts[plugin.name] = _start(plugin)
    host, line = _hosts[plugin.name]
    try:
        if fresh and not (line.poll(max(timeout, _LEAST_START_S)) and line.recv()):
            host.kill()
            host.wait()
            return Outcome("timeout", f"{plugin.title} took too long to import")
        line.send((function, (config, *arguments), timeout, dict(os.environ)))
        return _relay(line, job)
    except BaseException as error:
        line.close()  # which ends the trial, and then the host
        del _hosts[plugin.name]
        if not isinstance(error, EOFError | ConnectionError):
            raise
        return Outcome("failed", isolation.death(host.wait()))


@atexit.register
def close() -> None:
    while _hosts:
        host, line = _hosts.popitem()[1]
        line.close()
        with suppress(subprocess.TimeoutExpired):  # a forked process may hold the line open
            host.wait(2)
        host.kill()


def _start(plugin: registry.Plugin) -> tuple["subprocess.Popen[bytes]", Connection]:
    ours, theirs = Pipe()
    command = [*environments.command(plugin, __name__), plugin.name, str(theirs.fileno())]
    variables = environments.variables() | isolation.ONE_THREAD
    with theirs:
        how: dict[str, Any] = {"stdin": subprocess.DEVNULL, "pass_fds": [theirs.fileno()]}
        return subprocess.Popen(command, env=variables, **how), ours


def _relay(line: Connection, job: Connection | None) -> Outcome:
    """A rank that is alone has nobody to wait for."""
    while True:
        ready = wait([line, job] if job else [line])
        if line in ready:
            if (message := line.recv()) != AT_BARRIER:
                return message
            (job or line).send(AT_BARRIER if job else GO)
        elif job:
            line.send(job.recv())


def _serve(plugin: registry.Plugin, line: Connection) -> None:
    gc.disable()  # as in `preload`
    with suppress(Exception):  # the trial will fail again, and say why
        environments.import_libraries(plugin)
    for name in ("numpy.random", *(f"feedrate.{name}" for name in _OURS)):
        import_module(name)
    gc.freeze()
    gc.enable()
    line.send(GO)
    parent = tempfile.gettempdir()
    while True:
        if not isinstance(order := line.recv(), tuple):
            continue  # a call to stop that came after we had finished
        function, arguments, timeout, variables = order
        # What a trial that was killed leaves in its temporary folder goes too.
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            os.environ.update(variables, **isolation.ONE_THREAD, TMPDIR=folder)
            tempfile.tempdir = folder
            outcome = isolation.isolated(function, *arguments, timeout=timeout, job=line, fork=True)
        line.send(outcome)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that its folder is cleared
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _serve(registry.plugin(sys.argv[1]), Connection(int(sys.argv[2])))
    os._exit(0)
