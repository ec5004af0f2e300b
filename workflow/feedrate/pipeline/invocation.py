"""What the user asked Snakemake for. It does not tell a Snakefile, so we read its command line."""

import io
import sys
from collections.abc import Mapping
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from feedrate.errors import FeedrateError, describe, quoted
from feedrate.formats import FORMATS

_PATH_KEYS = ("source", "outdir", "storage")
# With any of these, Snakemake runs no job, and we write nothing.
_ONLY_LOOKS = (
    "dryrun lint dag rulegraph filegraph d3dag summary detailed_summary list_rules "
    "list_target_rules list_changes list_untracked list_conda_envs conda_create_envs_only "
    "conda_cleanup_envs unlock report archive containerize cleanup_metadata delete_all_output "
    "delete_temp_output print_compilation generate_unit_tests"
).split()


@dataclass(frozen=True)
class Invocation:
    targets: tuple[str, ...] = ()
    forced: tuple[str, ...] = ()
    force_all: bool = False
    executes: bool = True
    typed: dict[str, Any] = field(default_factory=dict)  # paths, as they were typed

    def config(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        return {**parsed, **{key: value for key, value in self.typed.items() if key in parsed}}

    def formats(self, configured: tuple[str, ...], benchmarked: bool = False) -> tuple[str, ...]:
        """The formats that this run converts; or, of those, the ones that it benchmarks."""
        wanted: set[str] = set()
        for target in (*(self.targets or ["all"]), *self.forced):
            step, _, format = target.rpartition("_")
            if benchmarked and "convert" in (target, step):
                continue
            if format in FORMATS and step in ("", "convert", "bench"):
                wanted.add(format)
            elif target not in ("scan", "report", "aggregate", "final"):
                wanted.update(configured)
        return tuple(name for name in FORMATS if name in wanted)

    @property
    def decides(self) -> bool:
        """Whether the run goes on to the final. `report` alone measures nothing."""
        return bool({*(self.targets or ["all"]), *self.forced} - {"scan", "report", "aggregate"})

    def forces(self, *targets: str) -> bool:
        return self.force_all or not {*targets}.isdisjoint(self.forced)


def read() -> Invocation:
    program = Path(sys.argv[0])
    if "snakemake" not in (program.name, program.parent.name):  # run through its Python API
        return Invocation()
    from snakemake.cli import parse_args

    with redirect_stderr(io.StringIO()):  # it names its profile again
        _, args = parse_args(sys.argv[1:])
    targets = tuple(args.targets or ())
    forced = (*(args.forcerun or ()), *((targets or ("all",)) if args.force else ()))
    looks = args.executor == "dryrun" or any(getattr(args, flag, None) for flag in _ONLY_LOOKS)
    typed = _typed_paths(args.configfile or [], args.config or [])
    return Invocation(targets, forced, bool(args.forceall), not looks, typed)


def read_file(path: Path) -> dict[str, Any]:
    """`config/config.yaml`, which Snakemake would refuse while it is all comments."""
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise FeedrateError(f"{quoted(path)}: {describe(error)}") from None
    if not isinstance(values, dict):
        raise FeedrateError(f"{quoted(path)} must hold lines such as source: PATH.")
    return values | _typed_paths([path], [])


def _typed_paths(files: list[Any], entries: list[str]) -> dict[str, Any]:
    """Snakemake turns the folder `2024_01` into the number 202401, and cuts `a #1` at the "#"."""
    typed: dict[str, Any] = {}
    for file in (Path(file) for file in files if Path(file).is_file()):
        values = yaml.load(file.read_bytes(), yaml.BaseLoader) or {}
        for key in (key for key in _PATH_KEYS if key in values):
            typed[key] = _merged(typed.get(key), values[key], nulls=("", "~", "null"))
    for key, _, text in (entry.partition("=") for entry in entries):
        if key in _PATH_KEYS:
            value = text.strip()
            if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
                value = value[1:-1]
            if value.startswith("{") and value.endswith("}") and ":" in value:
                value = yaml.load(value, yaml.BaseLoader)
            typed[key] = _merged(typed.get(key), value, nulls=("",))
    return typed


def _merged(earlier: Any, value: Any, nulls: tuple[str, ...]) -> Any:
    if not isinstance(value, dict):
        return None if value in nulls else value
    given = {key: None if item in nulls else item for key, item in value.items()}
    return {**earlier, **given} if isinstance(earlier, dict) else given
