"""Errors that reach the user as one line, with no traceback."""

import difflib
import os
import sys
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress

_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_SHORTEST_SECRET = 8  # a key such as "test" is also a word in messages
_secrets: set[str] = set()


class FeedrateError(Exception):
    """Bad input or damaged data. The message says what, where and what to do."""


class Unsupported(FeedrateError):
    """A format or loader cannot take this data, or cannot run on this machine."""


class Wrong(FeedrateError):
    """A loader delivered something other than the dataset."""


class BadSample(FeedrateError):
    """One sample cannot be used, and the rest can. The message is only the reason."""


class SourceChanged(FeedrateError):
    """A payload is no longer what the scan found."""


class StorageError(FeedrateError):
    """A server is out of reach, or turns us away. That says nothing about the data on it."""


def keep_secret(*values: str | None) -> None:
    _secrets.update(v.strip() for v in values if v and len(v.strip()) >= _SHORTEST_SECRET)


def without_secrets(text: str) -> str:
    """Another library's error may repeat the credentials that it was given."""
    keep_secret(*map(os.environ.get, _SECRET_VARIABLES))
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "<hidden>")
    return text


def quoted(name: object) -> str:
    """A user's name for a message: on one line, with nothing that a terminal would act on."""
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))
    return f'"{text}"'


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(quoted(name) for name in names[:most]) + rest


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    """The message for a mistyped name."""
    known = list(choices)
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    hint = f' Did you mean "{nearest[0]}"?' if nearest else ""
    return f"unknown {what} {quoted(name)}.{hint} The choices are {', '.join(known)}."


def describe(error: BaseException) -> str:
    """Any exception on one line."""
    if isinstance(error, FeedrateError):
        return str(error)
    if isinstance(error, OSError) and error.strerror and isinstance(error.filename, str | bytes):
        return f"{quoted(os.fsdecode(error.filename))}: {error.strerror}"
    return without_secrets(" ".join(f"{type(error).__name__}: {error}".split()))


def log_traceback() -> None:
    with suppress(OSError):
        print(without_secrets(traceback.format_exc()), file=sys.stderr, flush=True)
