"""The key `profile`: the cell and the packages to profile."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from feedrate.adapters import YOURS, loader_names
from feedrate.config.values import listed, unknown_key
from feedrate.errors import quoted
from feedrate.formats import format_names
from feedrate.report.cell_lookup import words_of

# The format and the loader that run a library.
_CELL_OF_PACKAGE = {
    "wids": ("tar", "torch"),
    "webdataset": ("tar", "torch"),
    "tfrecord": ("tfrecord", "torch"),
    "zarr": ("zarr", "torch"),
    "tiledb": ("tiledb", "torch"),
    "nvidia": ("", "dali"),
}


def _packages(value: Any) -> tuple[str, ...]:
    names = [str(name).strip() for name in listed(value or ())]
    for name in names:
        if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name):
            raise ValueError(f"{quoted(name)} is not a name that Python can import, such as wids")
    return tuple(dict.fromkeys(names))


def _cell(value: Any) -> str:
    return "+".join(map(str, listed(value or ())))


def _format_in(words: Iterable[str]) -> str:
    names = (word.partition("-")[0].lower() for word in words)
    return next((name for name in names if name in format_names()), "")


class ProfileOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    cell: Annotated[str, BeforeValidator(_cell)] = ""
    packages: Annotated[tuple[str, ...], BeforeValidator(_packages)] = ()

    @property
    def wanted(self) -> str:
        """Words for `choose`. A named library adds what `cell` leaves open."""
        cells = (_CELL_OF_PACKAGE.get(name.partition(".")[0]) for name in self.packages)
        format, loader = next(filter(None, cells), ("", ""))
        words = words_of(self.cell.lower())
        format = "" if _format_in(words) else format
        loader = "" if {*loader_names(), YOURS} & {*words} else loader
        return "+".join(filter(None, (self.cell, format, loader)))

    @property
    def format(self) -> str:
        return _format_in(words_of(self.wanted))


def as_profile(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value if isinstance(value, ProfileOptions) else {"cell": value}
    if problem := unknown_key("option", value, ProfileOptions.model_fields):
        raise ValueError(problem)
    return value
