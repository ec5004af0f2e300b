"""Ranks that wait for orders. They are started once a job: by srun on a cluster, else by torchrun.

Each runs this module, and then each check or trial in a fresh process, as the job does for a
single rank.
"""

import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge, wait
from typing import Any, NamedTuple

from feedrate import machine
from feedrate.bench.isolation import AT_BARRIER, GO, STOP, Outcome, attempt
from feedrate.bench.plugin_hosts import isolated
from feedrate.errors import FeedrateError
from feedrate.loader.order import detect_rank

_PORT, _KEY, _PER_NODE = "FEEDRATE_RANKS_PORT", "FEEDRATE_RANKS_KEY", "FEEDRATE_RANKS_PER_NODE"
_LEAST_START_S = 120


class RankCall(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    timeout: float | None  # None: run it in the rank's lasting process


def _command(size: int, nodes: int, cluster: bool) -> list[str]:
    python = [sys.executable, "-P", "-m"]
    if not cluster:
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        ranks = ["--nnodes=1", f"--nproc-per-node={size}", "--monitor-interval=1"]
        return [*python, "torch.distributed.run", *meeting, *ranks, "--module", __name__]
    ranks = [f"--nodes={nodes}", f"--ntasks={size}", f"--ntasks-per-node={size // nodes}"]
    # Each rank sees its whole node, and keeps to its own share of the cores.
    sharing = ["--overlap", "--overcommit", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
    return ["srun", *ranks, *sharing, "--input=none", *python, __name__]


class RankGroup:
    def __init__(self, size: int, nodes: int, cluster: bool, timeout: float) -> None:
        self.size, self._ranks, key = size, list[Connection](), secrets.token_hex(32)
        with socket.create_server(("" if cluster else "127.0.0.1", 0), backlog=size) as door:
            told = {_PORT: str(door.getsockname()[1]), _KEY: key, _PER_NODE: str(size // nodes)}
            # A rank must not take the job's own launcher for its own.
            outer = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "SLURM_LAUNCH_NODE_IPADDR")
            kept = {name: value for name, value in os.environ.items() if name not in outer}
            kept |= {"OMP_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"}
            self._launcher = subprocess.Popen(_command(size, nodes, cluster), env=kept | told)
            try:
                self._admit(door, key.encode(), time.monotonic() + max(timeout, _LEAST_START_S))
            except BaseException:
                self.close()
                raise

    def _admit(self, door: socket.socket, key: bytes, deadline: float) -> None:
        found: dict[int, tuple[Connection, int]] = {}
        door.settimeout(0.5)
        while len(found) < self.size:
            if self._launcher.poll() is not None or time.monotonic() > deadline:
                raise FeedrateError(
                    f"only {len(found)} of {self.size} ranks started. The job's log says why."
                )
            with suppress(OSError, EOFError, AuthenticationError, AssertionError):
                connection = _connection(door.accept()[0])
                # Nothing is unpickled before both sides have shown the key.
                if connection.poll(10):
                    answer_challenge(connection, key)
                    deliver_challenge(connection, key)
                    rank, cores = connection.recv()
                    found[rank] = connection, cores
                    self._ranks.append(connection)
        self._ranks = [found[rank][0] for rank in range(self.size)]
        self.cores = min(cores for _, cores in found.values())

    @property
    def whole(self) -> bool:
        return bool(self._ranks)

    def run(self, orders: Sequence[RankCall]) -> Outcome:
        """One order for each of the first ranks. Gives their values, or the first failure."""
        busy = {self._ranks[rank]: rank for rank in range(len(orders))}
        values: dict[int, Any] = {}
        waiting: list[Connection] = []
        failure, lost = None, False
        for connection, order in zip(busy, orders, strict=True):
            _tell(connection, order)
        while busy:
            ready: Any = wait([*busy])
            for connection in ready:
                try:
                    message = connection.recv()
                except (EOFError, OSError):
                    message, lost = Outcome("failed", "its process ended"), True
                if message == AT_BARRIER:
                    waiting.append(connection)
                    continue
                values[rank := busy.pop(connection)] = message.value
                if message.status != "ok" and not failure:
                    blame = "" if message.status == "unsupported" else f"rank {rank}: "
                    failure = Outcome(message.status, blame + message.reason)
                    for other in busy:
                        _tell(other, STOP)
            if not failure and waiting and len(waiting) == len(busy):
                while waiting:
                    _tell(waiting.pop(), GO)
        if lost:
            self.close()
        return failure or Outcome("ok", value=[values[rank] for rank in range(len(orders))])

    def close(self) -> None:
        """A rank ends when its line closes."""
        while self._ranks:
            self._ranks.pop().close()
        for end in (self._launcher.terminate, self._launcher.kill):
            try:
                self._launcher.wait(60)
                return
            except subprocess.TimeoutExpired:
                end()


def _connection(line: socket.socket) -> Connection:
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return Connection(line.detach())


def _tell(connection: Connection, message: Any) -> None:
    with suppress(OSError):  # its end is noticed when we wait for it
        connection.send(message)


def _serve() -> None:
    """One rank takes its share of the node's cores, and then carries out orders."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that staged data is cleared
    rank, _ = detect_rank(None, None)
    place = int(os.environ.get("LOCAL_RANK") or os.environ["SLURM_LOCALID"])
    cores = max(1, machine.cores() // int(os.environ[_PER_NODE]))
    machine.pin(cores, first=place * cores % machine.cores())  # more ranks than cores share them
    host = os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1")
    job = _connection(socket.create_connection((host, int(os.environ[_PORT]))))
    key = os.environ.pop(_KEY).encode()
    deliver_challenge(job, key)
    answer_challenge(job, key)
    job.send((rank, cores))
    with suppress(EOFError, ConnectionError):
        while True:
            if (order := job.recv()) in (STOP, GO):
                continue  # a call to stop that came after we had finished
            if order.timeout is None:
                job.send(attempt(order.function, order.arguments))
            else:
                job.send(isolated(order.function, *order.arguments, timeout=order.timeout, job=job))


if __name__ == "__main__":
    _serve()
