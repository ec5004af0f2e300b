"""The Snakemake workflow that our rules are in: our own, or a user's that has them as a module.

Most of what this asks of Snakemake is not documented, which is why its version is bounded.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import feedrate

HOME = Path(feedrate.SNAKEFILE).parents[1]  # holds `config`, `envs` and `profiles`


def launcher(conda: bool) -> list[str]:
    """Runs a step with this copy of feedrate, under the right Python."""
    return ["python" if conda else sys.executable, "-P", str(Path(__file__).with_name("launch.py"))]


@dataclass(frozen=True)
class Host:
    is_module: bool = False
    in_a_job: bool = False  # a job on a cluster parses the Snakefile again
    conda: bool = False
    rule_name: Callable[[str], str] = str  # as `use rule * from ... as ...` has changed it
    prefixed: Callable[[str], str] = str  # a path under the module's `prefix`
    executes: Callable[[], bool] = lambda: True  # known only once the DAG is being built

    @classmethod
    def of(cls, workflow: Any) -> "Host":
        own = {(HOME / "Snakefile").resolve(), Path(feedrate.SNAKEFILE).resolve()}
        modifier = workflow.modifier
        return cls(
            is_module=Path(str(workflow.main_snakefile)).resolve() not in own,
            in_a_job=not workflow.is_main_process,
            conda="conda" in map(str, workflow.deployment_settings.deployment_method),
            rule_name=modifier.modify_rulename,
            prefixed=modifier.path_modifier.replace_prefix,
            executes=lambda: bool(
                workflow.executor_plugin and not (workflow.dryrun or workflow.touch)
            ),
        )
