"""The rules of docs/architecture.md, and files that must agree."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter

import yaml

from making import ROOT
from running import command

PACKAGE = ROOT / "workflow" / "feedrate"
# From the top. Each may import those below it, and none of those beside it.
LAYERS = [
    "__main__",
    "cli",
    "pipeline",
    "config",
    "report export",
    "bench __init__",
    "adapters",
    "loader",
    "sources workloads",
    "dataset",
    "formats peers",
    "containers plugins",
    "media",
    "records",
]
# Below them all are `storage`, `native` and the single modules.
BOTTOM = {"storage", "native"} | {path.stem for path in PACKAGE.glob("*.py")}


def imports():
    """For each module of the package, the others that it imports anywhere, by path."""
    paths = {path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py")}
    found = {}
    for path in paths:
        found[path] = set()
        for node in ast.walk(ast.parse(PACKAGE.joinpath(*path).with_suffix(".py").read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "feedrate":
                module = tuple(node.module.split(".")[1:])
                for name in ((*module, alias.name) for alias in node.names):
                    options = (name, (*name, "__init__"), module, (*module, "__init__"))
                    found[path].add(next(option for option in options if option in paths))
    return found


def test_each_layer_imports_only_those_below_it():
    depth = dict.fromkeys(BOTTOM, len(LAYERS))
    depth |= {name: number for number, names in enumerate(LAYERS) for name in names.split()}
    for module, others in imports().items():
        for upper, lower in ((module[0], other[0]) for other in others if other[0] != module[0]):
            assert depth[lower] > depth[upper] or depth[lower] == len(LAYERS), (module, lower)
            assert (upper, lower) != ("sources", "formats"), module


def test_no_modules_import_each_other():
    TopologicalSorter(imports()).prepare()  # which raises at a cycle


def test_heavy_libraries_load_only_when_needed(tmp_path):
    code = "import sys, feedrate, feedrate.pipeline.hooks; print(*sys.modules)"
    loaded = command(sys.executable, "-c", code, cwd=tmp_path, check=True).text.split()
    assert not {"torch", "nvidia", "snakemake", "pandas", "pyarrow"} & set(loaded)
    steps = "scan_steps, overview, conversion_steps, timed_steps, ranked_steps, report_steps"
    code = f"import sys; from feedrate.pipeline import {steps}; print(*sys.modules)"
    loaded = command(sys.executable, "-c", code, cwd=tmp_path, check=True).text.split()
    assert not {"torch", "nvidia", "feedrate.peers"} & set(loaded)


def test_the_lock_pins_every_dependency_and_conda_gets_the_same():
    lock = (ROOT / "envs/lock.txt").read_text().splitlines()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["dev"]
    pins = {line.partition("==")[0]: line for line in lock}
    assert {re.match(r"[\w-]+", name)[0] for name in wanted} <= set(pins)
    assert "sys_platform == 'linux'" in pins["nvidia-dali-cuda120"]
    conda = yaml.safe_load((ROOT / "envs/feedrate.yaml").read_text())["dependencies"][-1]["pip"]
    assert set(conda) <= set(lock)


def test_a_peer_pins_what_the_lock_has_at_the_locks_version():
    """With another version, its loader would refuse to run in the user's own Python."""

    def pins(path):
        return dict(re.findall(r"^([\w.-]+)==(\S+)", path.read_text(), re.MULTILINE))

    lock = pins(ROOT / "envs/lock.txt")
    for path in (ROOT / "envs").glob("*.txt"):
        shared = {name: version for name, version in pins(path).items() if name in lock}
        assert shared.items() <= lock.items(), path.name
