"""Proxies on loopback that delay requests and fail some, as a distant server would.

As a program: `proxy.py http|tcp TARGET_PORT LATENCY_S FAIL PORT` prints its port, and serves
until it is killed.
"""

import enum
import fcntl
import os
import random
import re
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from queue import SimpleQueue
from typing import Self

HOST = "127.0.0.1"
# Linux gives a user 64 MiB of pipes and tiny ones after that, so this leaves room for 256.
BLOCK = 256 << 10
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"


class Fault(enum.Enum):
    SLOW_DOWN = enum.auto()
    INTERNAL_ERROR = enum.auto()
    DROP_REQUEST = enum.auto()
    DROP_REPLY = enum.auto()
    CUT_REPLY = enum.auto()


ERRORS = {
    Fault.SLOW_DOWN: ("503 Slow Down", "SlowDown", "Please reduce your request rate."),
    Fault.INTERNAL_ERROR: ("500 Internal Server Error", "InternalError", "Please try again."),
}


class Proxy:
    """Fails the share `fail` (0 to 1) of requests. It and `latency_s` may change at any time."""

    def __init__(
        self,
        target_port: int,
        latency_s: float = 0,
        fail: float = 0.0,
        seed: int = 0,
        port: int = 0,
    ) -> None:
        self.latency_s = latency_s
        self.fail = fail
        self.requests = 0
        self.failed = 0
        self.sent = 0  # bytes of replies
        self._target_port = target_port
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._stopped = False
        self._sockets: set[socket.socket] = set()
        self._listener = socket.create_server((HOST, port), backlog=4096)
        self.port: int = self._listener.getsockname()[1]
        self._acceptor = spawn(self._accept)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for connection in [self._listener, *self._sockets]:
                hang_up(connection)
        self._acceptor.join()
        self._listener.close()

    def _accept(self) -> None:
        while not self._stopped:
            try:
                spawn(self._serve, self._listener.accept()[0])
            except OSError:
                time.sleep(0.01)

    @contextmanager
    def _tracked(self, connection: socket.socket) -> Iterator[socket.socket]:
        with connection:
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._stopped:
                    raise ConnectionAbortedError
                self._sockets.add(connection)
            try:
                yield connection
            finally:
                with self._lock:
                    self._sockets.remove(connection)

    def _connect(self) -> socket.socket:
        return socket.create_connection((HOST, self._target_port))

    def _draw(self) -> Fault | None:
        with self._lock:
            self.requests += 1
            if self._random.random() >= self.fail:
                return None
            self.failed += 1
            return self._random.choice(list(Fault))

    def _count(self, size: int) -> None:
        with self._lock:
            self.sent += size

    def _serve(self, client: socket.socket) -> None:
        with (
            suppress(OSError, ValueError),
            self._tracked(client),
            self._tracked(self._connect()) as server,
            client.makefile("rb") as requests,
        ):
            replies = spawn(pass_replies, server, client, self._count)
            try:
                self._pass_requests(requests, client, server)
            finally:
                # Only this half, since a server may refuse an upload early and must be heard.
                hang_up(server, socket.SHUT_WR)
                replies.join()

    def _pass_requests(
        self, requests: BufferedReader, client: socket.socket, server: socket.socket
    ) -> None:
        while head := read_head(requests):
            fault = self._draw()
            if self.latency_s:
                time.sleep(self.latency_s)
            body = read_body(requests, head)
            if fault is None:
                send(server, head, body)
                continue
            if fault is Fault.DROP_REQUEST:
                return hang_up(client)
            if header(head, b"expect") == b"100-continue":
                client.sendall(CONTINUE)
            if fault in ERRORS:
                for _ in body:
                    pass
                client.sendall(error_reply(fault, head))
                continue
            # A connection of its own keeps all parsing of replies off the fast path.
            with self._tracked(self._connect()) as doomed, doomed.makefile("rb") as reply:
                send(doomed, head, body)
                start = start_of_reply(reply, head)
            if fault is Fault.CUT_REPLY:
                client.sendall(start)
            return hang_up(client)


class TcpProxy(Proxy):
    """For a protocol with many requests under way on one connection. It delays all that is sent.

    A connection is dropped with the chance `fail` in each tenth of a second in which it sends.
    """

    def _pass_requests(
        self, requests: BufferedReader, client: socket.socket, server: socket.socket
    ) -> None:
        delayed, next_draw = SimpleQueue[tuple[float, bytes] | None](), 0.0

        def forward() -> None:
            with suppress(OSError):
                for due, block in iter(delayed.get, None):
                    time.sleep(max(0, due - time.monotonic()))
                    server.sendall(block)

        forwarding = spawn(forward)
        try:
            while block := requests.read1(BLOCK):
                delayed.put(((now := time.monotonic()) + self.latency_s, block))
                if now >= next_draw:
                    next_draw = now + 0.1
                    if self._draw():
                        return hang_up(client)
        finally:
            delayed.put(None)
            forwarding.join()


def spawn(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    # Unlike close, shutdown wakes a thread that is blocked on the socket.
    with suppress(OSError):
        connection.shutdown(how)


def header(head: bytes, name: bytes) -> bytes:
    found = re.search(rb"\n" + name + rb":([^\n]*)", head.lower())
    return found[1].strip() if found else b""


def read_head(stream: BufferedReader) -> bytes:
    """Reads up to and including a blank line. Gives nothing if the stream ends first."""
    lines = []
    while line := stream.readline():
        lines.append(line)
        if not line.strip():
            return b"".join(lines)
    return b""


def read_exactly(stream: BufferedReader, size: int) -> Iterator[bytes]:
    while size > 0:
        block = stream.read1(min(size, BLOCK))
        if not block:
            raise ConnectionResetError
        size -= len(block)
        yield block


def read_body(stream: BufferedReader, head: bytes) -> Iterator[bytes]:
    if b"chunked" not in header(head, b"transfer-encoding"):
        yield from read_exactly(stream, int(header(head, b"content-length") or 0))
        return
    while True:
        line = stream.readline()
        size = int(line.split(b";")[0], 16)
        yield line
        if size == 0:
            yield read_head(stream)  # Trailers, where S3 clients put checksums.
            return
        yield from read_exactly(stream, size + len(b"\r\n"))


def send(server: socket.socket, head: bytes, body: Iterator[bytes]) -> None:
    server.sendall(head)
    for block in body:
        server.sendall(block)


def error_reply(fault: Fault, request: bytes) -> bytes:
    status, code, message = ERRORS[fault]
    body = (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    )
    head = f"HTTP/1.1 {status}\r\nContent-Type: application/xml\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{'' if request.startswith(b'HEAD ') else body}".encode()


def start_of_reply(reply: BufferedReader, request: bytes) -> bytes:
    """Waits for the server's answer, and gives a part that no client can take for the whole."""
    head = read_head(reply)
    while head.startswith(b"HTTP/1.1 1"):
        head = read_head(reply)
    if not request.startswith(b"HEAD "):
        if size := int(header(head, b"content-length") or 0):
            return head + reply.read(min(size // 2, 16 * BLOCK))
        if b"chunked" in header(head, b"transfer-encoding"):
            block = reply.read1(BLOCK)
            return head + block[: len(block) // 2]
    # Some clients accept a head that breaks off after the status code.
    return head[: len(b"HTTP/1.")]


def pass_replies(
    server: socket.socket, client: socket.socket, count: Callable[[int], None]
) -> None:
    with suppress(OSError):
        if hasattr(os, "splice"):
            splice(server.fileno(), client.fileno(), count)
        else:
            while block := server.recv(BLOCK):
                count(len(block))
                client.sendall(block)
    hang_up(client)
    hang_up(server)


def splice(source: int, target: int, count: Callable[[int], None]) -> None:
    outlet, inlet = os.pipe()
    try:
        with suppress(OSError):
            fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, BLOCK)
        while size := os.splice(source, inlet, BLOCK):
            count(size)
            while size:
                size -= os.splice(outlet, target, size)
    finally:
        os.close(outlet)
        os.close(inlet)


def main() -> None:
    # A connection takes four descriptors.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    protocol, target_port, latency_s, fail, port = sys.argv[1:]
    kind = {"http": Proxy, "tcp": TcpProxy}[protocol]
    with kind(int(target_port), float(latency_s), float(fail), port=int(port)) as proxy:
        print(proxy.port, flush=True)
        signal.pause()


if __name__ == "__main__":
    main()
