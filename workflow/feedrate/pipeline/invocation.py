"""What the user asked Snakemake for. It does not tell a Snakefile, so we read its command line."""

import io
import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from feedrate.errors import FeedrateError, describe, quoted, unknown
from feedrate.formats import format_names

_PATH_KEYS = ("source", "outdir", "storage")
SCAN_RULES = ("list_source", "scan_part", "scan")
CONVERT_RULES = ("recode", "prepare", "convert_part", "index", "verify_part", "verify")
REPORT_RULES = ("aggregate", "report", "profile")  # they time no cell
_RULES_OF_NO_FORMAT = (*SCAN_RULES, "try_transform", "final", "diagnose", *REPORT_RULES)
# With any of these, Snakemake runs no job, and we write nothing.
_READ_ONLY_FLAGS = (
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
    cluster: bool = False  # jobs go to other nodes

    def config(self, parsed: Mapping[str, Any]) -> dict[str, Any]:
        return {**parsed, **{key: value for key, value in self.typed.items() if key in parsed}}

    def formats(self, configured: tuple[str, ...], benchmarked: bool = False) -> tuple[str, ...]:
        """The formats that this run converts; or, of those, the ones that it benchmarks."""
        wanted: set[str] = set()
        for target in (*(self.targets or ["all"]), *self.forced):
            step, _, format = target.rpartition("_")
            if benchmarked and "convert" in (target, step):
                continue
            if format in format_names() and step in ("", "convert", "bench"):
                wanted.add(format)
            elif target not in _RULES_OF_NO_FORMAT:
                wanted.update(configured)
        return tuple(name for name in format_names() if name in wanted)

    @property
    def reaches_final(self) -> bool:
        """Whether the run goes on to the final. `report` alone measures nothing."""
        return bool({*(self.targets or ["all"]), *self.forced} - {*SCAN_RULES, *REPORT_RULES})

    def forces(self, *targets: str) -> bool:
        return self.force_all or not {*targets}.isdisjoint(self.forced)


def read(snakefile: Path) -> Invocation:
    program = Path(sys.argv[0])
    if "snakemake" not in (program.name, program.parent.name):  # run through its Python API
        return Invocation()
    from snakemake.cli import parse_args

    with redirect_stderr(io.StringIO()):  # it names its profile again
        _, args = parse_args(sys.argv[1:])
    targets = tuple(args.targets or ())
    # Another workflow that takes ours in has targets of its own.
    if Path(args.snakefile or "Snakefile").resolve() == snakefile.resolve():
        _refuse_unknown([*targets, *(args.forcerun or ())])
    forced = (*(args.forcerun or ()), *((targets or ("all",)) if args.force else ()))
    read_only = args.executor == "dryrun" or any(
        getattr(args, flag, None) for flag in _READ_ONLY_FLAGS
    )
    cluster = args.executor not in (None, "local", "dryrun", "touch")
    _refuse_unknown_profile(args.workflow_profile, snakefile.parent)
    typed = typed_paths(args.configfile or [], args.config or [])
    return Invocation(
        targets=targets,
        forced=forced,
        force_all=bool(args.forceall),
        executes=not read_only,
        typed=typed,
        cluster=cluster,
    )


def _refuse_unknown_profile(name: str | None, home: Path) -> None:
    """Snakemake would go on without it, and so run everything on the login node."""
    places = (Path(), Path("profiles"), home / "profiles")
    if name not in (None, "none") and not any((place / str(name)).exists() for place in places):
        known = sorted(path.name for path in (home / "profiles").iterdir())
        raise FeedrateError(unknown("profile", str(name), known))


def _refuse_unknown(targets: list[str]) -> None:
    public = ["all", "scan", "convert", "report", "profile", *format_names()]
    named = [f"{step}_{format}" for step in ("convert", "bench") for format in format_names()]
    inner = [*CONVERT_RULES, *_RULES_OF_NO_FORMAT]
    for target in targets:
        if target.isidentifier() and target not in (*public, *named, *inner):
            step, _, format = target.partition("_")
            if step in ("convert", "bench") and format:
                raise FeedrateError(unknown("format", format, format_names()))
            raise FeedrateError(unknown("target", target, public))


def _parsed(text: str | bytes, where: str, loader: Any = yaml.BaseLoader) -> Any:
    """By default every value stays text. JSON comes first, as YAML refuses its tabs."""
    with suppress(ValueError):
        return json.loads(text)
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise FeedrateError(f"{where} is not valid YAML: {describe(error)}") from None


def read_file(path: Path) -> dict[str, Any]:
    """`config/config.yaml`, which Snakemake would refuse while it is all comments."""
    values = _parsed(path.read_bytes(), quoted(path), yaml.SafeLoader) or {}
    if not isinstance(values, dict):
        raise FeedrateError(f"{quoted(path)} must hold lines such as source: PATH.")
    return values | typed_paths([path], [])


def typed_paths(files: list[Any], entries: list[str]) -> dict[str, Any]:
    """Snakemake turns the folder `2024_01` into the number 202401, and cuts `a #1` at the "#"."""
    typed: dict[str, Any] = {}
    for file in (Path(file) for file in files if Path(file).is_file()):
        values = _parsed(file.read_bytes(), quoted(file)) or {}
        for key in (key for key in _PATH_KEYS if key in values):
            typed[key] = _merged(typed.get(key), values[key], nulls=("", "~", "null"))
    for key, _, text in (entry.partition("=") for entry in entries):
        if key in _PATH_KEYS:
            value = text.strip()
            if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
                value = value[1:-1]
            if value.startswith("{") and value.endswith("}") and ":" in value:
                value = _parsed(value, f"config key {key}")
            typed[key] = _merged(typed.get(key), value, nulls=("",))
    return typed


def _merged(earlier: Any, value: Any, nulls: tuple[str, ...]) -> Any:
    if not isinstance(value, dict):
        return None if value in nulls else value
    given = {key: None if item in nulls else item for key, item in value.items()}
    return {**earlier, **given} if isinstance(earlier, dict) else given
