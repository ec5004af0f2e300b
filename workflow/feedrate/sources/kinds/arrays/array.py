"""An array in the source, in whatever kind of file, before any of its values is read."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from feedrate import console, limits
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.sources import signatures

Read = Callable[[slice | EllipsisType], Any]  # some rows, asked for in rising order; or all
TEXT, BYTES, NUMBERS = "text", "bytes", "numbers"
_BYTE = np.dtype("u1")


def _never() -> AbstractContextManager[Read]:
    raise AssertionError("an array with a problem is not opened")


@dataclass(frozen=True, eq=False)
class Array:
    name: str  # inside its file or store; "" for the only one
    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = _BYTE
    open: Callable[[], AbstractContextManager[Read]] = _never  # leaving it checks any checksum
    place: tuple[str, int] | None = None  # file and offset, if it lies there as we store it
    holds: str = ""  # for values of varying length: TEXT, BYTES or NUMBERS
    chunk_rows: int = 1
    row_cost: int = 0  # the memory that reading a row takes, where the dtype does not tell
    stored: float = 1.0  # the share of it that was written. The rest reads as a fill value.
    classes: tuple[str, ...] = ()
    problem: str = ""  # why it cannot be read, as words that follow its name

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 0

    def __bool__(self) -> bool:
        return True

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def is_text(self) -> bool:
        return self.holds == TEXT or self.dtype.kind in "SU"

    @property
    def is_column(self) -> bool:
        """Whether a row is one value."""
        return bool(self.shape) and math.prod(self.shape[1:]) == 1

    def through(self, change: Callable[[Read], Read], **about: Any) -> "Array":
        """The array that results when `change` stands between it and its reader."""

        @contextmanager
        def changed() -> Iterator[Read]:
            with self.open() as read:
                yield change(read)

        return replace(self, open=changed, **about)

    def as_one_row(self) -> "Array":
        shape = (1, *self.shape)
        return self.through(lambda read: lambda _: np.asarray(read(...))[None], shape=shape)


def plain(array: Array, depth: int = 0) -> Iterator[Array]:
    """An array for each member of a compound type. Types that we cannot store get a problem."""
    array = replace(array, shape=array.shape + array.dtype.shape, dtype=array.dtype.base)
    dtype = array.dtype
    if array.problem or array.holds:
        yield array
    elif depth >= limits.NESTING:
        yield replace(array, problem=f"is {limits.TOO_DEEP}")
    elif dtype.names:
        for name in dtype.names:
            member = array.through(
                lambda read, name=name: lambda rows: read(rows)[name],  # type: ignore[misc]
                name=f"{array.name}/{name}".lstrip("/"),
                dtype=dtype[name],
                holds=varying(dtype[name].base),
                place=None,
                row_cost=max(array.row_cost, array.row_bytes),
            )
            yield from plain(member, depth + 1)
    elif dtype.kind in "biufcSUVMm" and dtype.char not in "gG":
        yield array
    else:
        yield replace(array, problem=f"holds values of the type {dtype}, which we cannot store")


def varying(dtype: np.dtype[Any]) -> str:
    """What a type of varying length holds, by the mark that h5py leaves on it."""
    inner = dtype.metadata.get("vlen") if dtype.metadata else None
    if inner in (str, bytes):
        return TEXT
    return NUMBERS if inner is not None and np.dtype(inner).kind in "biufc" else ""


def chunk_problem(chunk: tuple[int, ...], dtype: np.dtype[Any]) -> str:
    if (size := math.prod(chunk) * dtype.itemsize) <= limits.SAMPLE_BYTES:
        return ""
    most = console.size(limits.SAMPLE_BYTES)
    return f"has chunks of {console.size(size)}, past the limit of {most}"


def check_count(path: Path, count: int) -> None:
    if count > limits.FIELDS:
        raise FeedrateError(
            f"{quoted(path)} holds more than the limit of {limits.FIELDS:,} arrays. "
            "If each is a sample, read them with a Python function."
        )


def not_a(path: Path, expected: str) -> FeedrateError:
    found = signatures.in_words(signatures.head(path))
    return FeedrateError(f"{quoted(path)}: expected {expected}, but found {found}.")


@contextmanager
def blaming(where: str | Path) -> Iterator[None]:
    """The libraries raise errors of all kinds for a damaged file."""
    try:
        yield
    except FeedrateError:
        raise
    except Exception as error:
        raise FeedrateError(f"{quoted(where)} cannot be read: {describe(error)[:300]}") from None
