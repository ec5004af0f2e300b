"""An object or a prefix on S3, with the part of `Path`'s methods that we use."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from feedrate.errors import FeedrateError, quoted

if TYPE_CHECKING:
    from feedrate.storage.bucket import Bucket

SCHEME = "s3://"


class Object(NamedTuple):
    name: str  # from the prefix that was listed
    size: int
    etag: str


class Ranged(NamedTuple):
    length: int  # of what was read
    size: int  # of the object
    written: float = math.inf  # by the server's clock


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
        return cls(bucket, key.strip("/"))

    def __str__(self) -> str:
        return f"{SCHEME}{self.bucket}/{self.key}".removesuffix("/" * (not self.key))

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

    def size(self) -> int:
        from feedrate.storage import downloads

        return downloads.size(self)

    def server_time(self) -> float:
        from feedrate.storage import downloads

        return downloads.server_time(self)

    def exists(self) -> bool:
        """Whether it is an object. A prefix is none."""
        try:
            self.size()
        except FileNotFoundError:
            return False
        return True

    def read_bytes(self) -> bytes:
        from feedrate.storage import downloads

        return downloads.whole(self)

    def read_into(self, offset: int, target: memoryview) -> Ranged:
        from feedrate.storage import downloads

        return downloads.read_into(self, offset, target)

    def open(self) -> BinaryIO:
        from feedrate.storage import downloads

        return io.BufferedReader(downloads.Stream(self), 1 << 18)

    def unlink(self, missing_ok: bool = True) -> None:
        self.server.call(self, "delete_object", Key=self.key)

    def objects(self, start: str = "", page: int = 1000) -> Iterator[Object]:
        """All that is under the prefix and has a name with this start, a page at a time."""
        asked = {"Prefix": self.prefix + start, "MaxKeys": page}
        while True:
            reply, cut = self.server.call(self, "list_objects_v2", **asked), len(self.prefix)
            for found in reply.get("Contents", ()):
                yield Object(found["Key"][cut:], found["Size"], found.get("ETag", ""))
            if not reply.get("IsTruncated"):
                return
            # SeaweedFS 4.09 repeats keys after its own token. S3's directory buckets take no other.
            if self.bucket.endswith("--x-s3") or not reply.get("Contents"):
                asked["ContinuationToken"] = reply["NextContinuationToken"]
            else:
                asked.pop("ContinuationToken", None)
                asked["StartAfter"] = reply["Contents"][-1]["Key"]

    def reach(self) -> None:
        """Raise unless the server answers, the bucket is there, and we may list it."""
        self.server.call(self, "list_objects_v2", Prefix=self.prefix, MaxKeys=1)
