"""What the user asked Snakemake for. It does not tell a Snakefile, so we read its command line."""

import io
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from feedrate.errors import FeedrateError, describe, quoted, unknown
from feedrate.formats import format_names
from feedrate.pipeline.host import HOME, Host

_PATH_KEYS = ("source", "outdir", "storage")
SCAN_RULES = ("list_source", "scan_part", "scan")
CONVERT_RULES = ("recode", "prepare", "convert_part", "index", "verify_part", "verify")
REPORT_RULES = ("aggregate", "report", "profile")  # they time no cell
_RULES_OF_NO_FORMAT = (*SCAN_RULES, "try_transform", "final", "diagnose", "write", *REPORT_RULES)
# With any of these, Snakemake runs no job, and we write nothing.
_READ_ONLY_FLAGS = (
    "dryrun lint dag rulegraph filegraph d3dag summary detailed_summary list_rules "
    "list_target_rules list_changes list_untracked list_conda_envs conda_create_envs_only "
    "conda_cleanup_envs unlock report archive containerize cleanup_metadata delete_all_output "
    "delete_temp_output print_compilation generate_unit_tests touch"
).split()


@dataclass(frozen=True)
class Invocation:
    targets: tuple[str, ...] = ()
    forced: tuple[str, ...] = ()
    force_all: bool = False
    executes: bool = True
    typed: dict[str, Any] = field(default_factory=dict)  # paths, as they were typed
    cluster: bool = False  # jobs go to other nodes
    is_module: bool = False  # of a user's workflow
    flag: str = ""  # the one of `_READ_ONLY_FLAGS` that was given
    # Other names for our folders and files, by which a target or a user's rule may ask for them.
    spellings: Sequence[str] = ()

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


def _rule_names() -> list[str]:
    named = (f"{step}{name}" for step in ("", "convert_", "bench_") for name in format_names())
    return ["all", "convert", "bench", *named, *CONVERT_RULES, *_RULES_OF_NO_FORMAT]


def read(host: Host) -> Invocation | None:
    """None if Snakemake is run through its Python API."""
    program = Path(sys.argv[0])
    if "snakemake" not in (program.name, program.parent.name):
        return None
    from snakemake.cli import parse_args

    with redirect_stderr(io.StringIO()):  # it names its profile again
        _, args = parse_args(sys.argv[1:])
    targets = tuple(args.targets or ())
    forced = (*(args.forcerun or ()), *((targets or ("all",)) if args.force else ()))
    flags = (
        name for name in _READ_ONLY_FLAGS if getattr(args, name, None) or args.executor == name
    )
    flag = next(flags, "")
    common = Invocation(
        force_all=bool(args.forceall),
        executes=not flag,
        cluster=args.executor not in (None, "local", "dryrun", "touch"),
        is_module=host.is_module,
        flag=flag,
    )
    if host.is_module:  # the user's own rules may need anything, and force nothing of ours
        ours = {host.rule_name(name): name for name in _rule_names()}
        forced = forced if targets or not args.force else tuple(args.forcerun or ())
        return replace(
            common,
            targets=tuple(
                ours.get(name, "all" if name.isidentifier() else name) for name in targets
            ),
            forced=tuple(ours.get(n, n) for n in forced if n in ours or not n.isidentifier()),
        )
    _refuse_unknown([*targets, *(args.forcerun or ())])
    _refuse_unknown_profile(args.workflow_profile, HOME)
    typed = typed_paths(args.configfile or [], args.config or [])
    return replace(common, targets=targets, forced=forced, typed=typed)


def _refuse_unknown_profile(name: str | None, home: Path) -> None:
    """Snakemake would go on without it, and so run everything on the login node."""
    places = (Path(), Path("profiles"), home / "profiles")
    if name not in (None, "none") and not any((place / str(name)).exists() for place in places):
        known = sorted(path.name for path in (home / "profiles").iterdir())
        raise FeedrateError(unknown("profile", str(name), known))


def _refuse_unknown(targets: list[str]) -> None:
    public = ["all", "scan", "convert", "report", "profile", *format_names()]
    for target in targets:
        if target.isidentifier() and target not in _rule_names():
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
