"""An array in the source, in whatever kind of file, before any of its values is read."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import EllipsisType
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.errors import FeedrateError, describe, quoted
from feedrate.records.tiling import ArrayPlace

# Some rows, asked for in rising order; or all. An array with a `chunk` also takes a region.
Rows = slice | EllipsisType | tuple[slice, ...]
Read = Callable[[Rows], Any]
TEXT, BYTES, NUMBERS = "text", "bytes", "numbers"
READ_BYTES = 1 << 24  # bytes that are read in one call, over all the fields
_BYTE = np.dtype("u1")


class Oversized(Exception):
    """Reading would pass a limit. The message follows the array's name."""


def _never() -> AbstractContextManager[Read]:
    raise AssertionError("an array with a problem is not opened")


@dataclass(frozen=True, eq=False)
class Array:
    name: str  # inside its file or store; "" for the only one
    shape: tuple[int, ...] = ()
    dtype: np.dtype[Any] = _BYTE
    open: Callable[[], AbstractContextManager[Read]] = _never  # leaving it checks any checksum
    stored_at: tuple[str, int] | None = None  # file and offset, if it lies there as we store it
    vlen: str = ""  # for values of varying length: TEXT, BYTES or NUMBERS
    chunk_rows: int = 1
    row_cost: int = 0  # the memory that reading a row takes, where the dtype does not tell
    stored: float = 1.0  # the share of it that was written. The rest reads as a fill value.
    gap: str = ""  # in words, the first part that was not written
    classes: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()  # the names of its dimensions, as xarray and netCDF give them
    packing: tuple[str, ...] = ()  # the attributes by which its values stand for others
    # For its windows:
    chunk: tuple[int, ...] = ()
    present: Callable[[], Iterable[tuple[int, ...]]] | None = None  # the chunks, if some are absent
    fill: Any = 0
    attributes: Callable[[], dict[str, Any]] = dict
    place: ArrayPlace | None = None  # with an absolute path
    where: str = ""  # for messages: its file or store from the source, then its name
    problem: str = ""  # why it cannot be read, as words that follow its name

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 0

    def __bool__(self) -> bool:
        """True even with no rows."""
        return True

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def is_text(self) -> bool:
        return self.vlen == TEXT or self.dtype.kind in "SU"

    @property
    def is_column(self) -> bool:
        """Whether a row is one value."""
        return bool(self.shape) and math.prod(self.shape[1:]) == 1

    @property
    def is_coordinate(self) -> bool:
        """Whether it only gives the places along one dimension, and has that one's name."""
        return self.axes == (self.name.rpartition("/")[2],)

    def wrapped(self, wrap: Callable[[Read, Rows], Any], **changes: Any) -> "Array":
        """The same array, read through `wrap(read, rows)`, and with `changes` to its fields."""

        @contextmanager
        def opened() -> Iterator[Read]:
            with self.open() as read:
                yield partial(wrap, read)

        return replace(self, open=opened, **changes)

    def as_one_row(self) -> "Array":
        shape = (1, *self.shape)
        return self.wrapped(lambda read, _: np.asarray(read(...))[None], shape=shape)


def flattened(array: Array, depth: int = 0) -> Iterator[Array]:
    """An array for each member of a compound type. Types that we cannot store get a problem."""
    array = replace(array, shape=array.shape + array.dtype.shape, dtype=array.dtype.base)
    dtype = array.dtype
    if array.problem or array.vlen:
        yield array
    elif depth >= limits.NESTING:
        yield replace(array, problem=f"is {limits.TOO_DEEP}")
    elif dtype.names:
        for name in dtype.names:
            member = array.wrapped(
                lambda read, rows, name=name: read(rows)[name],  # type: ignore[misc]
                name=f"{array.name}/{name}".lstrip("/"),
                dtype=dtype[name],
                vlen=vlen_kind(dtype[name].base),
                stored_at=None,
                chunk=(),
                place=None,
                row_cost=max(array.row_cost, array.row_bytes),
            )
            yield from flattened(member, depth + 1)
    elif dtype.kind in "biufcSUVMm" and dtype.char not in "gG":
        yield array
    else:
        yield replace(array, problem=f"holds values of the type {dtype}, which we cannot store")


def packing_in(attributes: Any) -> tuple[str, ...]:
    """By the CF conventions, which xarray follows."""
    neutral = {"scale_factor": 1, "add_offset": 0}
    return tuple(name for name, own in neutral.items() if np.any(attributes.get(name, own) != own))


def vlen_kind(dtype: np.dtype[Any]) -> str:
    """What a type of varying length holds, by h5py's metadata."""
    inner = dtype.metadata.get("vlen") if dtype.metadata else None
    if inner in (str, bytes):
        return TEXT
    return NUMBERS if inner is not None and np.dtype(inner).kind in "biufc" else ""


def check_count(path: Path, count: int) -> None:
    if count > limits.FIELDS:
        raise FeedrateError(
            f"{quoted(path)} holds more than the limit of {limits.FIELDS:,} arrays. "
            "If each is a sample, read them with a Python function."
        )


@contextmanager
def reported_at(where: str | Path) -> Iterator[None]:
    """Turns any error of a library into one that names the damaged file."""
    try:
        yield
    except FeedrateError:
        raise
    except Oversized as error:
        raise FeedrateError(f"{quoted(where)} {error}.") from None
    except Exception as error:
        raise FeedrateError(f"{quoted(where)} cannot be read: {describe(error)[:300]}") from None
