"""The `feedrate` command."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import feedrate
from feedrate.console import counted, say
from feedrate.errors import FeedrateError, describe, unknown
from feedrate.formats import spec_of

_MOST_PROBLEMS = 50
_RUN_USAGE = """\
usage: feedrate run [TARGET...] [OPTION...] [--config KEY=VALUE...]

Converts a dataset, times loaders on each copy, and says which to use. With no source, a demo.

targets (with none, everything):
  scan, convert, report     stop after the scan, or the conversion; or only write the report
  FORMAT                    one of files, tar, tfrecord, recordio, zarr, tiledb
  convert_FORMAT, bench_FORMAT, profile; or a file, such as results/data/tar/dataset.json

the usual keys of --config (all are in {keys}):
  source=PATH               a folder, a file, s3://bucket/prefix or module:function
  outdir=PATH storage=PATH  where the results go (results), and the datasets (results/data)
  transform=MODULE:NAME     your transform; baseline=MODULE:FUNCTION times your loader too
  formats=tar,zarr          fewer formats; likewise loaders and workloads
  preset=quick              or standard, or thorough; limit=N takes only N samples

the usual options (all are Snakemake's: see snakemake --help):
  -n                        show the plan and its estimate, and do nothing
  -R RULE                   run a rule again, such as scan or bench_tar
  --configfile FILE         take the keys from a YAML file
  --workflow-profile slurm  run on a SLURM cluster"""


def _snakefile() -> Path:
    return Path(feedrate.SNAKEFILE).parents[1] / "Snakefile"  # beside `profiles`


def targets_first(arguments: Sequence[str]) -> list[str]:
    """Snakemake takes a target that follows `--config a=b` for one more setting."""
    targets: list[str] = []
    rest: list[str] = []
    in_config = False
    for argument in arguments:
        if argument.startswith("-"):
            in_config = argument in ("--config", "-C")
        is_target = in_config and not argument.startswith("-") and "=" not in argument
        (targets if is_target else rest).append(argument)
    return targets + rest


def with_our_profiles(arguments: Sequence[str], home: Path) -> list[str]:
    """`--profile profiles/slurm` should work from any folder, as it does in a checkout."""
    found = list(arguments)
    for position, (flag, value) in enumerate(pairwise(arguments), 1):
        ours = home / "profiles" / Path(value).name
        named = value.rstrip("/") == f"profiles/{ours.name}" and not Path(value).exists()
        if flag in ("--profile", "--workflow-profile") and named and ours.is_dir():
            found[position] = str(ours)
    return found


def run(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & {*arguments}:
        print(_RUN_USAGE.format(keys=_snakefile().parent / "config" / "README.md"))
        return 0
    from feedrate.pipeline import guards, invocation

    # The Snakefile checks this too, but by then Snakemake has made its folder here.
    source = invocation.typed_paths([], list(arguments)).get("source")
    elsewhere = any(argument.startswith(("-d", "--directory")) for argument in arguments)
    if isinstance(source, str) and not elsewhere:
        guards.check_outside(Path(source).resolve(), {})
    # -P: a folder named like a library in the working directory must not stand in for it.
    command = [sys.executable, "-P", "-m", "snakemake", f"--snakefile={_snakefile()}"]
    os.execv(
        sys.executable, command + targets_first(with_our_profiles(arguments, _snakefile().parent))
    )


def verify(folder: str) -> int:
    from feedrate.dataset import verify as verification
    from feedrate.dataset.manifest import Manifest
    from feedrate.storage import locate

    manifest = Manifest.load(locate(folder))
    problems = verification.verify(manifest)
    for problem in problems[:_MOST_PROBLEMS]:
        say(f"feedrate: {problem}")
    if problems:
        advice = "To write the damaged shards again, run the pipeline with "
        advice += f"-f convert_{manifest.format}."
        if spec_of(manifest.format).users_shards:
            advice = "If you changed your data, run the pipeline again."
        say(f"feedrate: {counted(len(problems), 'problem')}. {advice}")
        return 1
    print(f"{folder}: whole. {counted(sum(manifest.splits.values()), 'record')} match the table.")
    return 0


def inspect(path: str) -> int:
    from feedrate.pipeline import inspect_command

    print("\n".join(inspect_command.inspect(path)))
    return 0


def index(paths: Sequence[str], force: bool) -> int:
    from feedrate.sources.index_command import index_all

    failed = False
    for line, is_problem in index_all([*map(Path, paths)], force):
        if is_problem:
            say(f"feedrate: {line}")
        else:
            print(line)
        failed |= is_problem
    return int(failed)


def install(names: Sequence[str]) -> int:
    from feedrate.plugins import environments, registry

    known, failed = registry.plugins(), False
    for name in names:
        if name not in known:
            raise FeedrateError(unknown("peer", name, known))
    for plugin in map(known.__getitem__, names):
        try:
            done = "installed in" if environments.install(plugin) else "is up to date in"
            print(f"{plugin.name} {done} {environments.home() / plugin.name}", flush=True)
        except FeedrateError as error:
            say(f"feedrate: {error}")
            failed = True
    return int(failed)


def loader(outdir: str, cell: Sequence[str]) -> int:
    from feedrate.pipeline import export_loader

    print(export_loader.code_for(Path(outdir), " ".join(cell)).rstrip("\n"))
    return 0


def compare(earlier: str, later: str, threshold: float, everything: bool) -> int:
    """Status 1 means a regression, so no error may give it."""
    from feedrate.pipeline.comparison_input import read_results
    from feedrate.report.compare import changes, text

    try:
        if not 0 <= threshold < 100:
            raise FeedrateError(f"--threshold is {threshold:g}. Give a percentage from 0 to 99.")
        found = changes.compare(read_results(Path(earlier)), read_results(Path(later)), threshold)
        print("\n".join(text.lines(found, everything)))
    except Exception as error:
        say(f"feedrate: {describe(error)}")
        return changes.UNDECIDED
    return found.status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="feedrate", description="Find the format and loader that feed your training fastest."
    )
    parser.add_argument("--version", action="version", version=feedrate.__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(function: Callable[..., int], help: str) -> argparse.ArgumentParser:
        """The function takes the command's arguments by name."""
        command = commands.add_parser(function.__name__, help=help)
        command.set_defaults(command=function)
        return command

    add(run, "run the pipeline, as in: feedrate run --config source=PATH")
    command = add(inspect, "show how a source would be read, or what a converted dataset holds")
    command.add_argument("path", metavar="PATH", help="as for source=, with or without options")
    command = add(verify, "read a converted dataset back and check every byte")
    command.add_argument("folder", help="a data/<format> folder, or its S3 URL")
    command = add(index, "write the indices of tar, TFRecord and RecordIO shards made elsewhere")
    command.add_argument("paths", nargs="+", metavar="FILE", help="a shard, or a folder of them")
    command.add_argument("--force", action="store_true", help="replace an index that differs")
    command = add(install, "give a format or loader such as ffcv an environment of its own")
    command.add_argument("names", nargs="+", metavar="NAME", help="as in formats or loaders")
    command = add(loader, "print the code of a loader that was measured")
    command.add_argument("outdir", metavar="OUTDIR", help="the results of a run")
    command.add_argument(
        "cell",
        nargs="*",
        metavar="CELL",
        help="a cell's id, or words such as tar+dali (default: the recommended cell)",
    )
    command = add(compare, "show what changed between two runs")
    command.epilog = (
        "The exit status is 1 for a regression, 2 if nothing could be compared, and else 0."
    )
    command.add_argument("earlier", metavar="A", help="the outdir of the earlier run")
    command.add_argument("later", metavar="B", help="the outdir of the later run")
    command.add_argument(
        "--threshold",
        type=float,
        default=10,
        metavar="PERCENT",
        help="a significant slowdown must pass this to be a regression (default: %(default)s)",
    )
    command.add_argument("--all", dest="everything", action="store_true", help="show every cell")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if arguments[:1] == ["run"]:
            return run(arguments[1:])
        given = vars(_parser().parse_args(arguments))
        return given.pop("command")(**given)
    except (FeedrateError, OSError) as error:
        say(f"feedrate: {describe(error)}")
        return 1
