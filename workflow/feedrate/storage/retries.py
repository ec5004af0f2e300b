"""Which failures of an S3 request are transient, and trying again after those."""

import os
import random
import time
from collections.abc import Callable

from feedrate.errors import StorageError, quoted
from feedrate.sequences import T

CONNECT_S, SILENCE_S = 5, 20
ATTEMPTS = 10
NOT_ANSWERING = "is not answering"
_FIRST_WAIT_S, _LONGEST_WAIT_S, _PATIENCE_S = 0.05, 5.0, 30.0
_JITTER = random.SystemRandom()  # leaves the user's seeded stream alone


class TransientError(Exception):
    """A failure that another attempt may not meet."""


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def connection_failure(url: str, host: str, error: Exception) -> Exception:
    """What to raise for it."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return StorageError(
            f"{quoted(url)}: the certificate of {host} is not trusted. Set AWS_CA_BUNDLE."
        )
    name = type(error).__name__
    if "Timeout" in name:
        return TransientError("timed out")
    refused = name in ("EndpointConnectionError", "ConnectionRefusedError", "gaierror")
    return TransientError("no connection" if refused else "the connection was dropped")


def attempts() -> int:
    stated = os.environ.get("AWS_MAX_ATTEMPTS", "")
    return max(1, int(stated)) if stated.isdecimal() else ATTEMPTS


def with_retries(url: str, host: str, attempt: Callable[[], T]) -> T:
    failures, since = 0, time.monotonic()
    while True:
        try:
            return attempt()
        except TransientError as failure:
            failures += 1
            if failures >= attempts() or (failures > 1 and time.monotonic() - since > _PATIENCE_S):
                raise StorageError(
                    f"{quoted(url)}: the S3 server at {host} {NOT_ANSWERING} "
                    f"({failure}; tried {failures} times). Run again when it is back."
                ) from None
            wait = min(_FIRST_WAIT_S * 2 ** min(failures - 1, 20), _LONGEST_WAIT_S)
            time.sleep(wait * _JITTER.uniform(0.5, 1))
