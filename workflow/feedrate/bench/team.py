"""Ranks that wait for orders. They are started once a job: by srun on a cluster, else by torchrun.

Each runs a check or a trial in a fresh process, as the job does for a single rank.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge, wait
from typing import Any, NamedTuple

from feedrate.bench.isolation import GO, MEET, STOP, Outcome
from feedrate.errors import FeedrateError

PORT, KEY, PER_NODE = "FEEDRATE_TEAM_PORT", "FEEDRATE_TEAM_KEY", "FEEDRATE_TEAM_PER_NODE"
_MEMBER = "feedrate.bench.member"
_LEAST_START_S = 120


class Order(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    timeout: float | None  # None: run it in the rank's lasting process


def _command(size: int, nodes: int, cluster: bool) -> list[str]:
    python = [sys.executable, "-P", "-m"]
    if not cluster:
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        ranks = ["--nnodes=1", f"--nproc-per-node={size}", "--monitor-interval=1"]
        return [*python, "torch.distributed.run", *meeting, *ranks, "--module", _MEMBER]
    ranks = [f"--nodes={nodes}", f"--ntasks={size}", f"--ntasks-per-node={size // nodes}"]
    # Each rank sees its whole node, and keeps to its own share of the cores.
    sharing = ["--overlap", "--overcommit", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
    return ["srun", *ranks, *sharing, "--input=none", *python, _MEMBER]


class Team:
    def __init__(self, size: int, nodes: int, cluster: bool, timeout: float) -> None:
        self.size, self._ranks, key = size, list[Connection](), secrets.token_hex(32)
        with socket.create_server(("" if cluster else "127.0.0.1", 0), backlog=size) as door:
            told = {PORT: str(door.getsockname()[1]), KEY: key, PER_NODE: str(size // nodes)}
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
                line = door.accept()[0]
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                connection = Connection(line.detach())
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

    def run(self, orders: Sequence[Order]) -> Outcome:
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
                if message == MEET:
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


def _tell(connection: Connection, message: Any) -> None:
    with suppress(OSError):  # its end is noticed when we wait for it
        connection.send(message)
