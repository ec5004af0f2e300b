"""Writes an object in parts. It appears whole or not at all."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from feedrate.errors import FeedrateError, StorageError
from feedrate.storage.s3path import S3Path

_PART = 1 << 24
_EQUAL_PARTS = 8000  # of the 10,000 that an object may have
_IN_FLIGHT = 4


def part_size(sent: int) -> int:
    """Cloudflare R2 takes only equal parts, so they grow only when their numbers run short."""
    return _PART if sent < _EQUAL_PARTS else _PART << min(1 + (sent - _EQUAL_PARTS) // 250, 7)


class _Upload(io.RawIOBase):
    def __init__(self, path: S3Path) -> None:
        self._path, self._pending, self._position, self._id = path, bytearray(), 0, ""
        self._pool = ThreadPoolExecutor(_IN_FLIGHT)
        self._running: deque[Future[Any]] = deque()
        self._etags: list[str] = []

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        self._pending += (view := memoryview(data))
        self._position += view.nbytes
        while len(self._pending) >= (size := part_size(self._sent)):
            self._send(self._pending[:size])
            del self._pending[:size]
        return view.nbytes

    @property
    def _sent(self) -> int:
        return len(self._etags) + len(self._running)

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self._path.call(operation, Key=self._path.key, **arguments)

    def _wait(self, most: int) -> None:
        while len(self._running) > most:
            self._etags.append(self._running.popleft().result()["ETag"])

    def _send(self, body: bytearray) -> None:
        self._id = self._id or self._call("create_multipart_upload")["UploadId"]
        self._wait(_IN_FLIGHT - 1)
        part = {"UploadId": self._id, "PartNumber": self._sent + 1, "Body": body}
        self._running.append(self._pool.submit(self._call, "upload_part", **part))

    def finish(self) -> None:
        if not self._id:
            self._call("put_object", Body=self._pending)
            return
        if self._pending:
            self._send(self._pending)
        self._wait(0)
        parts = {"Parts": [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(self._etags, 1)]}
        try:
            self._call("complete_multipart_upload", UploadId=self._id, MultipartUpload=parts)
        except FileNotFoundError:  # an attempt whose answer was lost may have done it
            if self._path.size() != self._position:
                raise
        self._pool.shutdown()

    def abandon(self, server_answers: bool) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._id and server_answers:
            with suppress(FeedrateError, OSError):
                self._call("abort_multipart_upload", UploadId=self._id)


@contextmanager
def uploading(path: S3Path) -> Iterator[BinaryIO]:
    upload = _Upload(path)
    try:
        yield cast(BinaryIO, upload)
        upload.finish()
    except BaseException as error:
        upload.abandon(server_answers=not isinstance(error, StorageError))
        raise


def abort_leftovers(folder: S3Path, is_ours: Callable[[str], bool]) -> None:
    """The parts that a killed job sent are not listed as objects, but are paid for."""
    with suppress(FeedrateError, OSError):  # not every account may list them
        listed = folder.call("list_multipart_uploads", Prefix=folder.prefix)
        for upload in listed.get("Uploads", ()):
            if is_ours(upload["Key"].removeprefix(folder.prefix)):
                which = {key: upload[key] for key in ("Key", "UploadId")}
                folder.call("abort_multipart_upload", **which)
