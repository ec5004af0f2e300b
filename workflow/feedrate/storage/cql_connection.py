"""As much of Cassandra's native protocol, version 4, as it takes to read blobs by their keys."""

import json
import socket
import ssl
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_HEADER = struct.Struct(">BBhBi")  # version, flags, stream, opcode, the body's size
_ROWS_START = struct.Struct(">iiii")  # kind of result, flags, columns, rows
_INT = struct.Struct(">i")
_REQUEST, _REPLY = 0x04, 0x84
_STARTUP, _QUERY, _PREPARE, _EXECUTE, _AUTH_RESPONSE = 1, 7, 9, 10, 15  # opcodes of requests
_ERROR, _READY, _AUTHENTICATE, _RESULT, _AUTH_SUCCESS = 0, 2, 3, 8, 16  # and of replies
_ROWS, _NO_METADATA, _UNPREPARED = 2, 4, 0x2500
# Consistency LOCAL_ONE, and the flag that asks for no metadata. With the flag 1, values follow.
_NO_VALUES, _ONE_VALUE = struct.pack(">HB", 10, 2), struct.pack(">HBH", 10, 3, 1)
_CONNECT_S, _SILENCE_S = 3, 12
_LARGEST_BODY = 256 << 20  # the protocol's limit


@dataclass
class BlobRead:
    key: bytes
    target: memoryview  # as long as the blob is expected to be
    done: bool = False


def _sized(data: bytes, width: int = 4) -> bytes:
    return len(data).to_bytes(width) + data


def _frame(opcode: int, body: bytes, stream: int = 0) -> bytes:
    return _HEADER.pack(_REQUEST, 0, stream, opcode, len(body)) + body


class CqlConnection:
    """For one thread at a time. After any error it must be closed."""

    def __init__(
        self, host: str, port: int, access: Mapping[str, str], tls: ssl.SSLContext | None = None
    ) -> None:
        plain = socket.create_connection((host, port), _CONNECT_S)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.settimeout(_SILENCE_S)
        self._socket = tls.wrap_socket(plain) if tls else plain
        self._replies = self._socket.makefile("rb")
        try:
            self._log_in(access)
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        self._replies.close()
        self._socket.close()

    def _log_in(self, access: Mapping[str, str]) -> None:
        options = b"\0\1" + _sized(b"CQL_VERSION", 2) + _sized(b"3.0.0", 2)
        if self._ask(_STARTUP, options, _READY, _AUTHENTICATE):  # only the latter has a body
            login = "\0".join(["", access.get("username", ""), access.get("password", "")])
            self._ask(_AUTH_RESPONSE, _sized(login.encode()), _AUTH_SUCCESS)

    def _read(self, size: int) -> bytes:
        if len(data := self._replies.read(size)) < size:
            raise ConnectionError("the server hung up")
        return data

    def _header(self) -> tuple[int, int | None, int]:
        """The stream, the opcode and the body's size. No opcode if a flag changes the body."""
        version, flags, stream, opcode, size = _HEADER.unpack(self._read(_HEADER.size))
        if version != _REPLY or not 0 <= size <= _LARGEST_BODY:
            raise ConnectionError("the server speaks another protocol")
        return stream, None if flags else opcode, size

    def _ask(self, opcode: int, body: bytes, *wanted: int) -> bytes:
        self._socket.sendall(_frame(opcode, body))
        _, opcode_of_reply, size = self._header()
        if opcode_of_reply not in wanted:
            raise ConnectionError("the server refused a request")
        return self._read(size)

    def select(self, columns: str, table: str) -> list[dict[str, Any]]:
        """All rows of a small table. As JSON they need no decoding of CQL's types."""
        query = _sized(f"SELECT JSON {columns} FROM {table}".encode())
        body, rows = self._ask(_QUERY, query + _NO_VALUES, _RESULT), []
        at = _ROWS_START.size
        for _ in range(_ROWS_START.unpack_from(body)[-1]):
            start = at + _INT.size
            at = start + _INT.unpack_from(body, at)[0]
            rows.append(json.loads(body[start:at]))
        return rows

    def prepare(self, statement: str) -> bytes:
        """Its ID, which serves all connections to this node."""
        body = self._ask(_PREPARE, _sized(statement.encode()), _RESULT)
        return body[6 : 6 + int.from_bytes(body[4:6])]

    def read_blobs(self, statement_id: bytes, reads: Sequence[BlobRead]) -> bool:
        """Sends all requests, and then receives each blob straight into its target.

        A read stays undone after any reply but one row with one value of the expected length.
        Gives whether the node still knows the statement.
        """
        start, waiting = _sized(statement_id, 2) + _ONE_VALUE, dict(enumerate(reads))
        frames = (_frame(_EXECUTE, start + _sized(read.key), n) for n, read in waiting.items())
        self._socket.sendall(b"".join(frames))
        is_prepared, before_blob = True, _ROWS_START.size + _INT.size
        while waiting:
            stream, opcode, size = self._header()
            if not (read := waiting.pop(stream, None)):
                raise ConnectionError("the server answered a request that was not sent")
            head, length = self._read(min(size, before_blob)), len(read.target)
            if opcode == _RESULT and size == before_blob + length and _is_one_value(head, length):
                read.done = self._replies.readinto(read.target) == length
                if not read.done:
                    raise ConnectionError("the server hung up")
            else:
                self._read(size - len(head))
                if opcode == _ERROR and head.startswith(_INT.pack(_UNPREPARED)):
                    is_prepared = False
        return is_prepared


def _is_one_value(head: bytes, length: int) -> bool:
    kind, flags, columns, rows = _ROWS_START.unpack_from(head)
    # The flag 1 says that all columns are of one table.
    is_plain = kind == _ROWS and flags & ~1 == _NO_METADATA
    return is_plain and columns == rows == 1 and head.endswith(_INT.pack(length))
