"""Plugins as a user meets them: from pip to the report."""

import ast
import csv
import sys
import zipfile

import pytest

import conforming
import making
from feedrate.bench.plan import BenchOptions
from feedrate.bench.runner import Runner
from feedrate.bench.session import Session
from feedrate.bench.trials import TrialLog
from feedrate.plugins import registry
from running import BIN, command, snakemake

NEEDY = """
from pathlib import Path

LIBRARIES, REQUIREMENTS = ("tiny",), Path(__file__).with_name("requirements.txt")
"""


def rows(outdir):
    with open(outdir / "summary.csv", newline="") as file:
        return {(row["format"], row["loader"]): row for row in csv.DictReader(file)}


@pytest.mark.slow
def test_a_missing_library_gives_its_command_and_is_ranked_once_that_has_run(
    source, tmp_path, monkeypatch
):
    making.class_folders(source, 40)
    site, wheel = tmp_path / "site", tmp_path / "tiny-1.5-py3-none-any.whl"
    conforming.install(site, monkeypatch, "sqlite", conforming.example("python") + NEEDY)
    (site / "requirements.txt").write_text(str(wheel))
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "")
        about = {
            "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.5\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "tiny.py,,\n",
        }
        for name, text in about.items():
            archive.writestr(f"tiny-1.5.dist-info/{name}", text)
    env, outdir = {"FEEDRATE_ENVS": str(tmp_path / "envs")}, tmp_path / "results"

    config = [f"source={source}", "formats=sqlite", "loaders=torch,dali", "workloads=train"]
    config += ["preset=quick", "batch_size=8"]
    first = snakemake(tmp_path, config=[*config, "diagnose=false"], env=env)
    assert rows(outdir)["sqlite", "torch"]["reason"].endswith("feedrate install sqlite")
    assert "SQLite is not installed. Run: " in first.text

    command(BIN / "feedrate", "install", "sqlite", cwd=tmp_path, env=env, check=True)
    second = snakemake(tmp_path, config=["diagnose=true"], env=env)
    assert "Use SQLite with its own loader." in second.text
    assert rows(outdir)["sqlite", "torch"]["status"] == "ok"
    assert rows(outdir)["sqlite", "dali"]["status"] == "unsupported"
    assert "tiny 1.5" in (outdir / "report.html").read_text()
    taken_home = command(sys.executable, outdir / "loader.py", cwd=tmp_path, env=env, check=True)
    assert taken_home.text.endswith("samples/s\n")

    # Without its library, and then without its package, the copy stays.
    before = making.snapshot(outdir / "data/sqlite")
    snakemake(tmp_path, "convert", env={"FEEDRATE_ENVS": str(tmp_path / "none")})
    monkeypatch.delenv("PYTHONPATH")
    assert 'unknown format "sqlite"' in snakemake(tmp_path, "-n", check=False, env=env).complaint
    snakemake(tmp_path, "-n", config=["formats=tar"], env=env)
    assert making.snapshot(outdir / "data/sqlite") == before


def test_a_source_may_have_the_name_of_a_peer_beside_the_copies(tmp_path):
    making.class_folders(tmp_path / "data/parquet", 6)
    snakemake(tmp_path, "-n", config=["source=data/parquet", "storage=data", "formats=tar"])


def test_the_peers_use_only_the_public_interface_and_the_core_names_none():
    package = making.ROOT / "workflow/feedrate"
    peers = [name for name, plugin in registry.plugins().items() if ".peers." in plugin.home]
    for path in package.rglob("*.py"):
        nodes = [*ast.walk(ast.parse(path.read_text()))]
        if "peers" in path.relative_to(package).parts:
            modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
            ours = {name for name in modules if name.startswith("feedrate")} - {"feedrate.plugins"}
            assert all(name.startswith("feedrate.peers") for name in ours), path
        elif path.name != "registry.py" and "sources" not in path.parts:  # Parquet is a source too
            texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
            assert not texts & {*peers}, path


def test_a_plugin_with_a_name_that_is_taken_is_left_out(tmp_path, monkeypatch):
    conforming.install(tmp_path, monkeypatch, "tar", "raise SystemExit")
    code = "from feedrate import formats; print(formats.spec_of('tar').write_shard.__module__)"
    text = command(sys.executable, "-c", f"{code}; formats.format_names()", cwd=tmp_path).text
    assert "feedrate.formats.tar" in text and '"tar" of feedrate_tar is left out' in text


def test_a_copy_that_s3_cannot_have_gets_one_row_for_each_workload(tmp_path):
    options = BenchOptions(["torch"], ["raw", "train"], "quick", 8, remote=["bucket"])
    log = TrialLog(tmp_path / "trials.csv", "")
    Session(Runner(log, {}, options, 60)).refuse(("bucket", "lmdb", "default"), "original", "local")
    found = [(row["workload"], row["cache"], row["reason"]) for row in log.rows]
    assert found == [("raw", "unknown", "local"), ("train", "unknown", "local")]
