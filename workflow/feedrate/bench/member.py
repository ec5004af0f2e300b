"""One rank of a team: takes its share of the node's cores, then carries out orders."""

import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge

from feedrate import machine
from feedrate.bench import team
from feedrate.bench.hosts import isolated
from feedrate.bench.isolation import attempt
from feedrate.loaders.order import detect_rank


def _pin(place: int, ranks: int) -> int:
    """Gives the count of its cores. With more ranks than cores, they share."""
    cores = machine.cores()
    each = max(1, cores // ranks)
    if hasattr(os, "sched_setaffinity"):
        first = place * each % cores
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[first : first + each])
    return each


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that staged data is cleared
    rank, _ = detect_rank(None, None)
    place = int(os.environ.get("LOCAL_RANK") or os.environ["SLURM_LOCALID"])
    cores = _pin(place, int(os.environ[team.PER_NODE]))
    host = os.environ.get("SLURM_LAUNCH_NODE_IPADDR", "127.0.0.1")
    line = socket.create_connection((host, int(os.environ[team.PORT])))
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    job, key = Connection(line.detach()), os.environ.pop(team.KEY).encode()
    deliver_challenge(job, key)
    answer_challenge(job, key)
    job.send((rank, cores))
    with suppress(EOFError, ConnectionError):
        while True:
            if not isinstance(order := job.recv(), team.Order):
                continue  # a call to stop that came after we had finished
            if order.timeout is None:
                job.send(attempt(order.function, order.arguments))
            else:
                job.send(isolated(order.function, *order.arguments, timeout=order.timeout, job=job))


if __name__ == "__main__":
    main()
