"""Which plugins there are. Listing them imports none."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from feedrate.console import say
from feedrate.errors import FeedrateError, describe, quoted

FORMAT, LOADER = "format", "loader"
# Not entry points, since a checkout runs without being installed.
_PEERS = {
    FORMAT: ("ffcv", "deeplake", "lmdb", "mds", "litdata", "parquet"),
    LOADER: ("tfdata", "spdl"),
}
_FUNCTIONS = {FORMAT: ("write", "read", "loader"), LOADER: ("FORMATS", "loader")}
# A format's name is also a target, and a loader's is a word of a cell's id.
_TAKEN = """
    files tar tfrecord recordio zarr tiledb memmap existing torch dali feedrate all scan recode
    prepare convert index verify bench final diagnose aggregate report profile
""".split()


@dataclass(frozen=True)
class Plugin:
    name: str
    kind: str
    home: str  # its module

    @cached_property
    def module(self) -> Any:
        about = f"the {self.kind} {self.name}, in the module {self.home},"
        try:
            module = import_module(self.home)
        except Exception as error:
            raise FeedrateError(
                f"{about} cannot be imported: {describe(error)}. "
                "A plugin must import its library inside its functions."
            ) from error
        if lacking := [name for name in _FUNCTIONS[self.kind] if not hasattr(module, name)]:
            raise FeedrateError(f"{about} lacks {' and '.join(lacking)}.")
        return module

    def __reduce__(self) -> tuple[Any, ...]:
        return Plugin, (self.name, self.kind, self.home)

    @property
    def title(self) -> str:
        return getattr(self.module, "TITLE", self.name)

    @property
    def libraries(self) -> tuple[str, ...]:
        return tuple(getattr(self.module, "LIBRARIES", ()))

    @property
    def requirements(self) -> Path | None:
        return getattr(self.module, "REQUIREMENTS", None)

    @property
    def offline(self) -> bool:
        return getattr(self.module, "OFFLINE", False)

    @property
    def reads_s3(self) -> bool:
        return getattr(self.module, "S3", False) and not self.offline


@cache
def plugins() -> dict[str, Plugin]:
    from importlib import metadata

    found = {
        name: Plugin(name, kind, f"feedrate.peers.{name}")
        for kind, names in _PEERS.items()
        for name in names
    }
    points = metadata.entry_points()
    for kind in _PEERS:
        for point in sorted(points.select(group=f"feedrate.{kind}s"), key=lambda p: p.name):
            if point.name in (*found, *_TAKEN) or not re.fullmatch(r"[a-z][a-z0-9]*", point.name):
                say(
                    f"warning: the {kind} {quoted(point.name)} of {point.module} is left out: its "
                    "name must be new, and have only lower-case letters and digits"
                )
            else:
                found[point.name] = Plugin(point.name, kind, point.module)
    return found


def named(kind: str) -> list[str]:
    return [name for name, plugin in plugins().items() if plugin.kind == kind]


def plugin(name: str) -> Plugin:
    if name not in plugins():
        raise FeedrateError(f"no package that is installed has the plugin {quoted(name)}.")
    return plugins()[name]
