"""Reads blobs by their keys straight into a batch's memory, each from the node that owns it.

The driver takes twice the CPU for that, as the topic `rows` of `scripts/measure speed` shows. This
is only a first attempt, and it raises nothing. Whatever it leaves undone goes to the driver, which
retries, turns to other replicas and explains failures.
"""

import os
import threading
import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from feedrate.sequences import batched
from feedrate.storage.cassandra_url import CassandraUrl
from feedrate.storage.cql import cql_session
from feedrate.storage.cql_connection import BlobRead, CqlConnection

# In all, as TCP's window limits each one where latency is high. Any node may have two.
_CONNECTIONS = 16
_FIRST_IN_FLIGHT, _MOST_IN_FLIGHT = 32, 256  # on a connection
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 600.0
_LONGEST_IDLE_S = 60  # after some minutes, a NAT may drop a connection and tell neither end
_rings: dict[tuple[int, str, int], "_Ring"] = {}  # by process and server


class _Backoff:
    """Lets one attempt run at a time. After failures, it refuses attempts for ever longer."""

    def __init__(self) -> None:
        self._lock, self._pause_s, self._until = threading.Lock(), _FIRST_PAUSE_S, 0.0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        with self._lock:
            if (start := time.monotonic()) < self._until:
                raise ConnectionError("it has failed a moment ago")
            try:
                yield
            except Exception:
                # So a node that lets connections time out costs a small share of the time.
                now = time.monotonic()
                pause_s = min(max(self._pause_s, 10 * (now - start)), _LONGEST_PAUSE_S)
                self._until, self._pause_s = now + pause_s, 2 * pause_s
                raise
            self._pause_s = _FIRST_PAUSE_S


class _Job(NamedTuple):
    statement: str
    reads: Sequence[BlobRead]
    ended: Future[None]


class _Node:
    """It starts slowly: connections open one by one, and each round trip lets more be sent."""

    def __init__(self, connect: Callable[[], CqlConnection], connections: int) -> None:
        self._connect = connect
        self._threads = ThreadPoolExecutor(connections, "feedrate-blobs")
        self._connecting, self._taking = _Backoff(), threading.Lock()
        self._jobs: deque[_Job] = deque()
        self._idle: deque[tuple[CqlConnection, float]] = deque()  # and since when
        self._statement_ids: dict[str, bytes] = {}
        self._in_flight = _FIRST_IN_FLIGHT

    def submit(self, statement: str, reads: Sequence[BlobRead]) -> Future[None]:
        self._jobs.append(job := _Job(statement, reads, Future()))
        self._threads.submit(self._work)
        return job.ended

    def _connection(self) -> CqlConnection | None:
        with suppress(IndexError):
            while True:
                connection, since = self._idle.pop()
                if time.monotonic() - since < _LONGEST_IDLE_S:
                    return connection
                connection.close()
        with suppress(Exception), self._connecting.attempt():
            return self._connect()
        return None

    def _take_jobs(self) -> list[_Job]:
        """Those of several callers share a round trip."""
        jobs: list[_Job] = []
        with self._taking:
            room = self._in_flight
            while room > 0 and self._jobs:
                if jobs and self._jobs[0].statement != jobs[0].statement:
                    break
                jobs.append(self._jobs.popleft())
                room -= len(jobs[-1].reads)
        return jobs

    def _work(self) -> None:
        while self._jobs:
            connection = self._connection()
            jobs = self._take_jobs()  # only now, so that none waits for a login needlessly
            if connection:
                self._run(connection, jobs)
            for job in jobs:
                job.ended.set_result(None)

    def _run(self, connection: CqlConnection, jobs: list[_Job]) -> None:
        if reads := [read for job in jobs for read in job.reads]:
            statement, known = jobs[0].statement, self._statement_ids
            try:
                known[statement] = id = known.get(statement) or connection.prepare(statement)
                if not connection.read_blobs(id, reads):
                    known.clear()
            except Exception:
                connection.close()
                return
            went_well = all(read.done for read in reads)
            more = min(2 * self._in_flight, _MOST_IN_FLIGHT)
            self._in_flight = more if went_well else _FIRST_IN_FLIGHT
        self._idle.append((connection, time.monotonic()))


class _Ring:
    """The nodes of the datacenter that the URL leads to. They are listed once.

    A list that is out of date costs only time, as any node can answer for any key.
    """

    def __init__(self, url: CassandraUrl) -> None:
        session, self._host, self._listing = cql_session(url), url.host.strip("[]"), _Backoff()
        self._connect = partial(
            CqlConnection, port=url.port, access=session.access, tls=session.tls
        )
        self._owners: list[tuple[int, _Node]] = []  # of the tokens up to each of these

    def _list(self) -> list[tuple[int, _Node]]:
        with closing(self._connect(self._host)) as connection:
            (local,) = connection.select("data_center, partitioner, tokens", "system.local")
            peers = connection.select("data_center, peer, rpc_address, tokens", "system.peers")
        if not local["partitioner"].endswith("Murmur3Partitioner"):
            raise ConnectionError("its tokens are of another kind")
        near = (peer for peer in peers if peer["data_center"] == local["data_center"])
        tokens = {self._host: local["tokens"]} | {_address(peer): peer["tokens"] for peer in near}
        each = max(2, _CONNECTIONS // len(tokens))
        nodes = {host: _Node(partial(self._connect, host), each) for host in tokens}
        owners = {int(token): nodes[host] for host, own in tokens.items() for token in own or ()}
        if not owners:
            raise ConnectionError("no node has tokens")
        return [(token, owners[token]) for token in sorted(owners)]

    def by_owner(self, reads: Sequence[BlobRead]) -> dict[_Node, list[BlobRead]]:
        """Empty while the nodes cannot be listed."""
        import mmh3

        if not self._owners:
            with suppress(Exception), self._listing.attempt():
                self._owners = self._owners or self._list()
        groups, owners = defaultdict(list), self._owners
        for read in reads if owners else ():
            # Cassandra's hash differs from this only where a key's length is no multiple of 16.
            place = bisect_left(owners, (mmh3.hash64(read.key)[0],))
            groups[owners[place % len(owners)][1]].append(read)
        return groups


def _address(peer: dict[str, Any]) -> str:
    """A node that listens on all its addresses names none."""
    is_named = (peer["rpc_address"] or "").strip("0.:")
    return peer["rpc_address"] if is_named else peer["peer"]


def try_reading(url: CassandraUrl, statement: str, reads: Sequence[BlobRead]) -> None:
    """`statement` selects one blob by a key of the type uuid."""
    key = os.getpid(), url.host, url.port
    ring = _rings.get(key) or _rings.setdefault(key, _Ring(url))
    submitted = [
        node.submit(statement, some)
        for node, owned in ring.by_owner(reads).items()
        for some in batched(owned, _FIRST_IN_FLIGHT)
    ]
    for ended in submitted:
        ended.result()
