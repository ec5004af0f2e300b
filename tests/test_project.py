"""The rules of docs/architecture.md, and files that must agree."""

import ast
import re
import sys
import tomllib

import yaml

from making import ROOT
from running import command

PACKAGE = ROOT / "workflow" / "feedrate"
LAYERS = [
    "records",
    "sources formats workloads plugins peers",
    "loaders",
    "bench",
    "profiling",
    "report",
    "config",
    "pipeline",
]


def test_imports_point_one_way():
    level = {name: number for number, names in enumerate(LAYERS, 1) for name in names.split()}
    level |= dict.fromkeys(("cli", "__main__", "__init__"), len(LAYERS) + 1)
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("feedrate"):
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert level.get(name, 0) <= level.get(own, 0), f"{path} imports {name}"


def test_heavy_libraries_load_only_when_needed(tmp_path):
    code = "import sys, feedrate, feedrate.pipeline.hooks; print(*sys.modules)"
    loaded = command(sys.executable, "-c", code, cwd=tmp_path, check=True).text.split()
    assert not {"torch", "nvidia", "snakemake", "pandas", "pyarrow"} & set(loaded)
    steps = "scan_steps, overview, conversion_steps, timed_steps, report_steps"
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
