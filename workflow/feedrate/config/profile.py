"""The key `profile`: which cell the target of that name looks into."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from feedrate.config.values import listed
from feedrate.errors import quoted, unknown
from feedrate.formats import ALL_FORMATS
from feedrate.report.choosing import words_of

# The cell that runs a library, for when only the library is named.
_USERS = {
    "wids": "tar+torch",
    "webdataset": "tar+torch",
    "tfrecord": "tfrecord+torch",
    "zarr": "zarr+torch",
    "tiledb": "tiledb+torch",
    "nvidia": "dali",
}


def _packages(value: Any) -> tuple[str, ...]:
    names = [str(name).strip() for name in listed(value or ())]
    for name in names:
        if not re.fullmatch(r"[^\W\d]\w*(\.[^\W\d]\w*)*", name):
            raise ValueError(f"{quoted(name)} is not a name that Python can import, such as wids")
    return tuple(dict.fromkeys(names))


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    cell: Annotated[str, BeforeValidator(lambda value: "+".join(map(str, listed(value or ()))))] = (
        ""
    )
    packages: Annotated[tuple[str, ...], BeforeValidator(_packages)] = ()

    @property
    def wanted(self) -> str:
        """Words for `choose`. None mean the recommended cell."""
        users = (_USERS.get(name.partition(".")[0]) for name in self.packages)
        return self.cell or next(filter(None, users), "")

    @property
    def format(self) -> str:
        names = (word.partition("-")[0].lower() for word in words_of(self.wanted))
        return next((name for name in names if name in ALL_FORMATS), "")


def as_profile(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value if isinstance(value, Profile) else {"cell": value}
    if strange := [key for key in value if key not in Profile.model_fields]:
        raise ValueError(unknown("option", str(strange[0]), Profile.model_fields))
    return value
