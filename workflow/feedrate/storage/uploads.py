"""Writes an object in parts. It appears whole or not at all."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, cast

from feedrate.errors import FeedrateError, StorageError
from feedrate.storage.s3path import S3Path

_PART = 1 << 24  # S3 takes 10,000 parts, so it grows with each thousand
_IN_FLIGHT = 4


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
        view = memoryview(data)
        self._pending += view
        self._position += view.nbytes
        if len(self._pending) >= _PART << min(len(self._etags) // 1000, 7):
            self._send()
        return view.nbytes

    def _call(self, operation: str, **arguments: Any) -> Any:
        return self._path.server.call(self._path, operation, Key=self._path.key, **arguments)

    def _wait(self, most: int) -> None:
        while len(self._running) > most:
            self._etags.append(self._running.popleft().result()["ETag"])

    def _send(self) -> None:
        self._id = self._id or self._call("create_multipart_upload")["UploadId"]
        self._wait(_IN_FLIGHT - 1)
        number, body = len(self._etags) + len(self._running) + 1, self._pending
        self._pending = bytearray()
        part = {"UploadId": self._id, "PartNumber": number, "Body": body}
        self._running.append(self._pool.submit(self._call, "upload_part", **part))

    def finish(self) -> None:
        if not self._id:
            self._call("put_object", Body=self._pending)
            return
        if self._pending:
            self._send()
        self._wait(0)
        parts = [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(self._etags, 1)]
        try:
            self._call(
                "complete_multipart_upload", UploadId=self._id, MultipartUpload={"Parts": parts}
            )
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
    server, asked = folder.server, {"Prefix": folder.prefix}
    with suppress(FeedrateError, OSError):  # not every account may list them
        for upload in server.call(folder, "list_multipart_uploads", **asked).get("Uploads", ()):
            if is_ours(upload["Key"].removeprefix(folder.prefix)):
                which = {key: upload[key] for key in ("Key", "UploadId")}
                server.call(folder, "abort_multipart_upload", **which)
