"""What an S3 server's refusals mean, and trying again after those that pass."""

import errno
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from feedrate.errors import StorageError, quoted
from feedrate.storage.s3path import S3Path

CONNECT_S, SILENCE_S = 5, 20
ATTEMPTS = 10
NOT_ANSWERING = "is not answering"
_FIRST_WAIT_S, _LONGEST_WAIT_S, _PATIENCE_S = 0.05, 5.0, 30.0
_PASSING = ("RequestTimeout", "IncompleteBody", "SlowDown", "InternalError", "OperationAborted")
_CREDENTIALS = {
    "InvalidAccessKeyId": "does not know the access key",
    "SignatureDoesNotMatch": "refused the secret key",
    "ExpiredToken": "says that the credentials have expired",
    "InvalidToken": "refused the session token",
    "RequestTimeTooSkewed": "says that this machine's clock is wrong",
}
_JITTER = random.SystemRandom()  # leaves the user's seeded stream alone

T = TypeVar("T")


class Passing(Exception):
    """A failure that another attempt may not meet."""


def refusal(path: S3Path, status: int, code: str) -> Exception:
    """Only the reply's code is shown. The rest of it may repeat the credentials."""
    server = path.server
    if status in (408, 429) or (status >= 500 and status != 501) or code in _PASSING:
        return Passing(f"{status} {code}".strip())
    if code == "NoSuchBucket":
        return StorageError(f"{quoted(path)}: {server.host} has no bucket {quoted(path.bucket)}.")
    if code in _CREDENTIALS:
        return StorageError(
            f"{quoted(path)}: {server.host} {_CREDENTIALS[code]}. Check your AWS settings."
        )
    if status == 403 and server.credentials is None:
        return StorageError(
            f"{quoted(path)} is not public, and no AWS credentials were found. "
            "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if status == 403:
        return PermissionError(errno.EACCES, "Access denied", str(path))
    if status == 404:
        return FileNotFoundError(errno.ENOENT, "No such object", str(path))
    if status == 412:
        return StorageError(f"{quoted(path)} was replaced while it was being read.")
    return StorageError(f"{quoted(path)}: {server.host} answered {status} {code}".strip() + ".")


def attempts() -> int:
    stated = os.environ.get("AWS_MAX_ATTEMPTS", "")
    return max(1, int(stated)) if stated.isdecimal() else ATTEMPTS


def retrying(path: S3Path, attempt: Callable[[], T]) -> T:
    failures, since = 0, time.monotonic()
    while True:
        try:
            return attempt()
        except Passing as failure:
            failures += 1
            if failures >= attempts() or (failures > 1 and time.monotonic() - since > _PATIENCE_S):
                raise StorageError(
                    f"{quoted(path)}: the S3 server at {path.server.host} {NOT_ANSWERING} "
                    f"({failure}; tried {failures} times). Run again when it is back."
                ) from None
            wait = min(_FIRST_WAIT_S * 2 ** min(failures - 1, 20), _LONGEST_WAIT_S)
            time.sleep(wait * _JITTER.uniform(0.5, 1))
