"""Passes a run's plan to its jobs.

On a cluster each job parses the Snakefile again. It must come to the same plan as the run that sent
it, and without looking at the source or the storage.
"""

import os
import secrets
from pathlib import Path
from typing import Any

from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, quoted

_VARIABLE = "FEEDRATE_PLAN"


def save(path: Path, plan: dict[str, Any]) -> None:
    name = secrets.token_hex(8)
    write_json(path, plan | {"name": name})
    os.environ[_VARIABLE] = f"{name}:{path}"


def load() -> dict[str, Any]:
    """A job may wait in the queue for longer than its run lives."""
    name, _, path = os.environ.get(_VARIABLE, "").partition(":")
    if not path:
        raise FeedrateError("this job did not inherit its run's environment, and needs it.")
    if not (plan := read_json(Path(path))):
        raise FeedrateError(f"this node cannot read {quoted(path)}. All nodes must share outdir.")
    if plan["name"] != name:
        raise FeedrateError("this job belongs to an earlier run, and a later one has taken over.")
    return plan
