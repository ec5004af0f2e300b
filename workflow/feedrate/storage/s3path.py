"""An object or a prefix on S3, with the part of `Path`'s methods that we use."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from feedrate.errors import FeedrateError, quoted
from feedrate.storage.retries import TransientError

if TYPE_CHECKING:
    from feedrate.storage.bucket import Bucket
    from feedrate.storage.connections import Reply

SCHEME = "s3://"
_WORTH_SKIPPING = 1 << 18  # reading this much costs less than a new request
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # how their names end, and their access points'


class Object(NamedTuple):
    name: str  # from the prefix that was listed
    size: int
    etag: str


class Ranged(NamedTuple):
    length: int  # of what was read
    size: int  # of the object


@dataclass(frozen=True, order=True)
class S3Path:
    """It has no `__fspath__`, so that it can never be taken for a file's name."""

    bucket: str
    key: str = ""

    @classmethod
    def parse(cls, url: str) -> "S3Path":
        bucket, _, key = url.removeprefix(SCHEME).partition("/")
        if ":" in bucket or "@" in bucket:  # not shown, as it may hold a secret
            raise FeedrateError(
                "an S3 URL is s3://bucket/prefix, with no host or credentials. "
                "Give those in AWS_ENDPOINT_URL and the usual AWS settings."
            )
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{1,254}", bucket, re.ASCII):
            raise FeedrateError(f"{quoted(url)} is not s3://bucket/prefix.")
        if bucket.endswith(_DIRECTORY_BUCKETS):
            raise FeedrateError(
                f"{quoted(url)} is in a directory bucket (S3 Express One Zone), which feedrate "
                "cannot sign requests for. Use a general purpose bucket."
            )
        return cls(bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}" if self.key else f"{SCHEME}{self.bucket}"

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(self.bucket, self.prefix + name)

    @property
    def prefix(self) -> str:
        return self.key and f"{self.key}/"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> "S3Path":
        return S3Path(self.bucket, self.key.rpartition("/")[0])

    def absolute(self) -> "S3Path":
        return self

    def is_relative_to(self, other: object) -> bool:
        if not isinstance(other, S3Path) or other.bucket != self.bucket:
            return False
        return self.prefix.startswith(other.prefix)

    @property
    def server(self) -> "Bucket":
        from feedrate.storage.bucket import connect  # it imports botocore

        return connect(self.bucket)

    def _head(self) -> "Reply":
        reply = self.server.retrying(self.key, lambda: self.server.get(self.key, {}, "HEAD"))
        reply.close()
        return reply

    def size(self) -> int:
        return int(self._head().headers["Content-Length"])

    def exists(self) -> bool:
        """Whether it is an object. A prefix is none."""
        try:
            self.size()
        except FileNotFoundError:
            return False
        return True

    def read_bytes(self) -> bytes:
        def attempt() -> bytes:
            with closing(self.server.get(self.key, {})) as reply:
                return reply.read()

        return self.server.retrying(self.key, attempt)

    def read_into(self, offset: int, target: memoryview) -> Ranged:
        def attempt() -> Ranged:
            wanted = {"Range": f"bytes={offset}-{offset + len(target) - 1}"}
            with closing(self.server.get(self.key, wanted)) as reply:
                if reply.past_the_end:
                    return Ranged(0, self.size())
                total, done = reply.object_size(offset), 0
                while done < min(len(target), total - offset):
                    if not (count := reply.read_into(target[done:])):
                        raise TransientError("the reply was cut short")
                    done += count
                return Ranged(done, total)

        return self.server.retrying(self.key, attempt) if len(target) else Ranged(0, self.size())

    def open(self) -> BinaryIO:
        return io.BufferedReader(_ObjectStream(self), 1 << 18)

    def call(self, operation: str, **arguments: Any) -> Any:
        """One of botocore's operations on the bucket, with errors that name this path."""
        return self.server.call(self.key, operation, **arguments)

    def unlink(self, missing_ok: bool = True) -> None:
        self.call("delete_object", Key=self.key)

    def objects(self, start: str = "", page: int = 1000) -> Iterator[Object]:
        """All that is under the prefix and has a name with this start, a page at a time."""
        asked = {"Prefix": self.prefix + start, "MaxKeys": page}
        while True:
            reply, cut = self.call("list_objects_v2", **asked), len(self.prefix)
            for found in reply.get("Contents", ()):
                yield Object(found["Key"][cut:], found["Size"], found.get("ETag", ""))
            if not reply.get("IsTruncated"):
                return
            # SeaweedFS 4.09 repeats keys after its own token.
            if not reply.get("Contents"):
                asked["ContinuationToken"] = reply["NextContinuationToken"]
            else:
                asked.pop("ContinuationToken", None)
                asked["StartAfter"] = reply["Contents"][-1]["Key"]

    def children(self, most: int) -> tuple[list[str], list[str]]:
        """The names of about its first `most` files and folders."""
        asked, cut = {"Prefix": self.prefix, "Delimiter": "/"}, len(self.prefix)
        files: dict[str, None] = {}
        folders: dict[str, None] = {}
        for _ in range(-(-most // 1000)):
            reply = self.call("list_objects_v2", **asked)
            files |= dict.fromkeys(found["Key"][cut:] for found in reply.get("Contents", ()))
            folders |= dict.fromkeys(f["Prefix"][cut:-1] for f in reply.get("CommonPrefixes", ()))
            if not reply.get("IsTruncated"):
                break
            asked["ContinuationToken"] = reply["NextContinuationToken"]
        return [*filter(None, files)], [*filter(None, folders)]

    def reach(self) -> None:
        """Raise unless the server answers, the bucket is there, and we may list it."""
        self.call("list_objects_v2", Prefix=self.prefix, MaxKeys=1)


class _ObjectStream(io.RawIOBase):
    """One request serves it until it seeks far. It goes on after a dropped connection."""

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
            self._size = self._path.size() if self._size < 0 else self._size
        offset += {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        while self._reply and 0 < offset - self._position <= _WORTH_SKIPPING:
            if not self.readinto(bytearray(offset - self._position)):
                break
        if offset != self._position:
            self._drop()
        self._position = offset
        return offset

    def readinto(self, target: Any) -> int:
        view = memoryview(target).cast("B")
        return self._path.server.retrying(self._path.key, lambda: self._read(view))

    def _read(self, target: memoryview) -> int:
        if not len(target) or 0 <= self._size <= self._position:
            return 0
        try:
            if not self._reply:
                wanted = {"Range": f"bytes={self._position}-"}
                wanted |= {"If-Match": self._etag} if self._etag else {}
                self._reply = self._path.server.get(self._path.key, wanted)
                if self._reply.past_the_end:
                    self._drop()
                    return 0
                self._size = self._reply.object_size(self._position)
                self._etag = self._reply.headers.get("ETag", "")
            if not (count := self._reply.read_into(target)) and self._position < self._size:
                raise TransientError("the reply was cut short")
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
