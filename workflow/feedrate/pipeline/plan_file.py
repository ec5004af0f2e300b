"""Passes a run's plan to its jobs, through the environment.

On a cluster each job parses the Snakefile again. It must come to the same plan as the run that sent
it, and without looking at the source or the storage.
"""

import json
import os
import secrets
from typing import Any

from feedrate.durable import fingerprint, read_json
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline.outdir import Outdir


def _variable(module: Outdir | None) -> str:
    """A workflow may have several modules, each with its outdir."""
    return f"FEEDRATE_PLAN_{fingerprint(module.path)}" if module else "FEEDRATE_PLAN"


def export(plan: dict[str, Any], module: Outdir | None) -> dict[str, Any]:
    """Gives it with its name. The run saves that in the outdir before its first job."""
    named = plan | {"name": secrets.token_hex(8)}
    os.environ[_variable(module)] = json.dumps(named)
    return named


def inherited(module: Outdir | None) -> dict[str, Any]:
    if not (text := os.environ.get(_variable(module))):
        raise FeedrateError("this job did not inherit its run's environment, and needs it.")
    return json.loads(text)


def load(outdir: Outdir, is_module: bool) -> dict[str, Any]:
    """For one of our jobs, which may wait in the queue for longer than its run lives."""
    plan = inherited(outdir if is_module else None)
    if not (saved := read_json(outdir.plan)):
        path = quoted(outdir.plan)
        raise FeedrateError(f"this node cannot read {path}. All nodes must share outdir.")
    if saved["name"] != plan["name"]:
        raise FeedrateError("this job belongs to an earlier run, and a later one has taken over.")
    return plan
