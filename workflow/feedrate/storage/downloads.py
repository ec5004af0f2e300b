"""Reads objects: whole, by range, or as a stream that goes on after a dropped connection."""

import io
import math
import os
from contextlib import closing
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from feedrate.errors import StorageError, quoted
from feedrate.storage.connections import Reply
from feedrate.storage.retries import Passing, retrying
from feedrate.storage.s3path import Ranged, S3Path

_PAST_THE_END = 416
_WORTH_SKIPPING = 1 << 18  # reading this much costs less than a new request


def _ask(path: S3Path, method: str = "GET", **headers: str) -> Reply:
    reply = Reply(path, method, {name.replace("_", "-"): v for name, v in headers.items()})
    if reply.status not in (200, 206, _PAST_THE_END):
        with closing(reply):
            reply.raise_refusal()
    return reply


def _total(path: S3Path, reply: Reply, offset: int) -> int:
    """The object's size, once the reply is known to start where we asked."""
    sent, _, total = reply.headers.get("Content-Range", "").partition("/")
    if reply.status == 206 and sent.startswith(f"bytes {offset}-"):
        return int(total)
    if reply.status == 200 and not offset:
        return int(reply.headers["Content-Length"])
    reply.close()
    raise StorageError(f"{quoted(path)}: {path.server.host} does not serve ranges.")


def _time(reply: Reply, header: str) -> float:
    return mktime_tz(parsed) if (parsed := parsedate_tz(reply.headers.get(header))) else 0


def _head(path: S3Path) -> Reply:
    (reply := retrying(path, lambda: _ask(path, "HEAD"))).close()
    return reply


def size(path: S3Path) -> int:
    return int(_head(path).headers["Content-Length"])


def server_time(path: S3Path) -> float:
    return _time(_head(path), "Date")


def whole(path: S3Path) -> bytes:
    def attempt() -> bytes:
        with closing(_ask(path)) as reply:
            return reply.read()

    return retrying(path, attempt)


def read_into(path: S3Path, offset: int, target: memoryview) -> Ranged:
    def attempt() -> Ranged:
        with closing(_ask(path, Range=f"bytes={offset}-{offset + len(target) - 1}")) as reply:
            if reply.status == _PAST_THE_END:
                return Ranged(0, size(path))
            total, done = _total(path, reply, offset), 0
            while done < min(len(target), total - offset):
                if not (count := reply.read_into(target[done:])):
                    raise Passing("the reply was cut short")
                done += count
            return Ranged(done, total, _time(reply, "Last-Modified") or math.inf)

    return retrying(path, attempt) if len(target) else Ranged(0, size(path))


class Stream(io.RawIOBase):
    """One request serves it until it seeks far."""

    def __init__(self, path: S3Path) -> None:
        self.name, self._path = str(path), path
        self._reply: Reply | None = None
        self._position, self._size, self._etag = 0, -1, ""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._size = size(self._path) if self._size < 0 else self._size
        offset += {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        while self._reply and 0 < offset - self._position <= _WORTH_SKIPPING:
            if not self.readinto(bytearray(offset - self._position)):
                break
        if offset != self._position:
            self._drop()
        self._position = offset
        return offset

    def readinto(self, target: Any) -> int:
        return retrying(self._path, lambda: self._read(memoryview(target).cast("B")))

    def _read(self, target: memoryview) -> int:
        if not len(target) or 0 <= self._size <= self._position:
            return 0
        try:
            if not self._reply:
                same = {"If_Match": self._etag} if self._etag else {}
                self._reply = _ask(self._path, Range=f"bytes={self._position}-", **same)
                if self._reply.status == _PAST_THE_END:
                    self._drop()
                    return 0
                self._size = _total(self._path, self._reply, self._position)
                self._etag = self._reply.headers.get("ETag", "")
            if not (count := self._reply.read_into(target)) and self._position < self._size:
                raise Passing("the reply was cut short")
        except BaseException:
            self._drop()
            raise
        self._position += count
        return count

    def _drop(self) -> None:
        if reply := self._reply:
            self._reply = None
            reply.close()

    def close(self) -> None:
        self._drop()
        super().close()
