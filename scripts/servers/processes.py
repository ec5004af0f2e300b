"""What the scripts that run a command beside a private server share."""

import argparse
import ctypes
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
PR_SET_PDEATHSIG = 1


def cache_folder(name: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "feedrate" / name


def on_parent_death(number: signal.Signals) -> Callable[[], None]:
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def ask() -> None:
        prctl(PR_SET_PDEATHSIG, int(number))
        if os.getppid() != parent:
            os._exit(1)

    return ask


@contextmanager
def daemon(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, it outlives a Ctrl-C for as long as the command is tidying up.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=on_parent_death(signal.SIGKILL),
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def free_ports(count: int) -> list[int]:
    # Below the range that outgoing connections draw from, or one could take a port first.
    ports: set[int] = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            ports.add(port)
    return list(ports)


def run(command: list[str], environment: dict[str, str]) -> int:
    """Runs the command to its end, passing signals on, and gives its status as a shell would."""
    try:
        process = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=on_parent_death(signal.SIGTERM)
        )
    except OSError as error:
        print(f"Cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    awaited = STOP_SIGNALS | {signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    while (status := process.poll()) is None:
        received = signal.sigwaitinfo(awaited)
        # A signal from the terminal (a positive code) has reached the command already.
        if received.si_signo in STOP_SIGNALS and received.si_code <= 0:
            process.send_signal(received.si_signo)
    return status if status >= 0 else 128 - status


@contextmanager
def proxy(protocol: str, target: int, given: argparse.Namespace, port: int = 0) -> Iterator[int]:
    """With the latency and the failures that were `given`."""
    script = Path(__file__).with_name("proxy.py")
    how = (protocol, target, (given.latency or 0) / 1000, (given.fail or 0) / 100, port)
    command = [sys.executable, "-I", str(script), *map(str, how)]
    with daemon(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield int(process.stdout.readline() or sys.exit("The proxy did not start."))


def parse_arguments(name: str, what: str, failing: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog=f"scripts/{name}",
        usage="%(prog)s [--latency MS] [--fail PERCENT] COMMAND...",
        description=f"Runs COMMAND beside {what}.",
    )
    parser.add_argument("--latency", type=float, metavar="MS", help="delay each request")
    parser.add_argument("--fail", type=float, metavar="PERCENT", help=failing)
    parser.add_argument("--install", action="store_true", help="only install the server")
    parser.add_argument("--installed", action="store_true", help="only exit 0 if it is installed")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not (arguments.command or arguments.install or arguments.installed):
        parser.error("name a command to run")
    if not 0 <= (arguments.latency or 0) < float("inf"):
        parser.error("--latency takes 0 or more milliseconds")
    if not 0 <= (arguments.fail or 0) <= 100:
        parser.error("--fail takes a percentage from 0 to 100")
    if sys.platform != "linux":
        parser.error("it needs Linux")
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    return arguments
