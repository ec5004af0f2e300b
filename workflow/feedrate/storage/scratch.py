"""A disk that belongs to one node, and that keeps nothing from one job to the next."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from feedrate.errors import FeedrateError, quoted

SCHEME = "scratch://"


@dataclass(frozen=True)
class Scratch:
    pattern: str  # may hold variables that only the job knows, such as $TMPDIR

    def __str__(self) -> str:
        return SCHEME + self.pattern

    def here(self) -> Path:
        for name in re.findall(r"\$\{?(\w+)", self.pattern):
            if not os.environ.get(name):
                raise FeedrateError(f"storage {quoted(self)}: {name} is not set on {node_name()}.")
        return Path(os.path.expandvars(self.pattern) or tempfile.gettempdir()).absolute()


def node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename
