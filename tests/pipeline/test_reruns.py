"""A run redoes what a change touches, and nothing else."""

import json
import os
import shutil
import sys

import pandas as pd
import pytest

import feedrate
from making import class_folders, jpeg, snapshot
from running import BRIEF, command, snakemake, stamps

pytestmark = pytest.mark.slow

CONVERTING = {"verify"}  # which takes every step for so small a source
REPORTING = {"final", "aggregate", "report"}


def summary(outdir):
    return pd.read_csv(outdir / "summary.csv").query("cache == 'warm'")


def test_one_format_at_a_time(tmp_path):
    source, outdir = tmp_path / "2024_01", tmp_path / "my results; $HOME"
    class_folders(source, 24)
    before, here = snapshot(source), [f"outdir={outdir.name}"]

    def run(*arguments, config=()):
        return snakemake(tmp_path, *arguments, config=[*here, *config])

    result = run("zarr", config=["source=2024_01", *BRIEF, "formats=tar,zarr"])
    assert result.jobs == {"scan", "bench_zarr", "zarr"} | CONVERTING | REPORTING
    assert [path.name for path in (outdir / "data").iterdir()] == ["zarr"]
    assert json.loads((outdir / "recommendation.json").read_text())["speedup_vs_files"] is None
    assert result.text.splitlines()[-1] == f"Report: {outdir}/report.html"

    # The outdir remembers its source, and the report covers all that exists.
    zarr = stamps(outdir / "data/zarr") | stamps(outdir / "benchmarks/zarr")
    run("tar")
    assert len(feedrate.open(outdir / "data/tar")) == 24
    assert sorted(summary(outdir).format) == ["tar", "zarr"]
    assert zarr.items() <= stamps(outdir).items()
    assert "Nothing to be done" in run().text
    shutil.rmtree(tmp_path / ".snakemake")
    assert "Nothing to be done" in run("report").text

    tar = stamps(outdir / "data/tar") | stamps(outdir / "benchmarks/tar")
    data = stamps(outdir / "data")
    for arguments in (["-R", "bench_zarr"], ["-f", "zarr"]):
        trials = (outdir / "benchmarks/zarr/trials.csv").read_text()
        assert run(*arguments).jobs - {"all", "zarr"} == {"bench_zarr"} | REPORTING
        assert (outdir / "benchmarks/zarr/trials.csv").read_text() != trials
    assert stamps(outdir / "data") == data

    shutil.rmtree(outdir / "data/zarr")
    assert run("tar").jobs == {"tar"} | REPORTING - {"final"}
    assert run().jobs == {"bench_zarr", "all"} | CONVERTING | REPORTING
    assert len(feedrate.open(outdir / "data/zarr")) == 24
    assert tar.items() <= stamps(outdir).items()

    assert run("-n", config=["batch_size=8"]).jobs == {"bench", "all"} | REPORTING
    assert run("-n", config=["preset=standard"]).jobs.isdisjoint(CONVERTING)
    (outdir / "loader.py").write_text("# mine")
    assert run(config=["target_rate=1"]).jobs == {"all"} | REPORTING - {"final"}
    assert [path.read_text() for path in outdir.glob("loader.edited-*.py")] == ["# mine"]
    assert set(summary(outdir).batch_size) == {128}, "a dry run must not be remembered"
    assert snapshot(source) == before

    shutil.rmtree(outdir / "data")
    assert "That dataset has been deleted" in run("report").text
    (source / "class0/new.jpg").write_bytes(jpeg(99))
    assert 'report.html" is out of date' in run("scan").text


def test_adding_changing_or_removing_a_file_is_noticed(tmp_path, source):
    files = class_folders(source, 4)

    def assert_current():
        snakemake(tmp_path, "convert_tar", config=["source=source"])
        dataset = feedrate.open(tmp_path / "results/data/tar")
        assert {record["name"]: record["image"] for record in dataset} == files

    assert_current()
    for name in ("class0/new.jpg", "class0/0000.jpg"):
        files[name] = jpeg(len(name) + 50)
        (source / name).write_bytes(files[name])
        assert_current()
    (source / files.popitem()[0]).unlink()
    assert_current()

    shards = {path: stamp for path, stamp in stamps(tmp_path).items() if path.suffix == ".tar"}
    (source / "class0/0000.jpg").touch()
    assert_current()
    assert shards.items() <= stamps(tmp_path).items()


def test_a_failed_cell_is_a_row_that_fails_the_run_and_alone_is_retried(tmp_path, source):
    class_folders(source, 24)
    outdir, settings = tmp_path / "results", ["source=source", *BRIEF, "loaders=torch,feedrate"]
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/wids.py").write_text("raise RuntimeError('<b>a bad install</b>')")
    result = snakemake(tmp_path, "tar", config=settings, check=False, env={"PYTHONPATH": "broken"})
    assert result.code == 1 and "tar + torch, raw, warm: failed" in result.text
    assert summary(outdir).set_index("loader").status.to_dict() == {
        "feedrate": "ok",
        "torch": "failed",
    }
    assert "&lt;b&gt;a bad install" in (outdir / "report.html").read_text()

    kept = summary(outdir).set_index("loader").samples_per_s["feedrate"]
    assert snakemake(tmp_path, "tar").jobs == {"bench_tar", "tar"} | REPORTING
    assert set(summary(outdir).status) == {"ok"}
    assert summary(outdir).set_index("loader").samples_per_s["feedrate"] == kept


def test_without_dali_its_rows_give_a_reason_and_the_run_succeeds(tmp_path, source):
    class_folders(source, 24)
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/sitecustomize.py").write_text("import sys; sys.modules['nvidia'] = None")
    settings = ["source=source", *BRIEF, "loaders=dali,feedrate"]
    snakemake(tmp_path, "files", config=settings, env={"PYTHONPATH": "bare"})
    row = summary(tmp_path / "results").set_index("loader").loc["dali"]
    assert row.status == "unsupported" and row.reason.startswith("DALI")


def test_the_standard_preset_tunes_repeats_and_ends_with_a_final(tmp_path, source):
    class_folders(source, 24)
    settings = ["source=source", *BRIEF, "preset=standard", "storage={one: disk1, two: disk2}"]
    assert "final" in snakemake(tmp_path, "tar", config=settings).jobs
    defaults, rows = (summary(tmp_path / "results").query(q) for q in ("not tuned", "tuned"))
    assert sorted(rows.storage) == sorted(defaults.storage) == ["one", "two"]
    assert rows.rounds.between(2, 16).all() and rows.finalist.all() and not defaults.finalist.any()
    assert (rows.ci_low <= rows.samples_per_s).all() and (rows.samples_per_s <= rows.ci_high).all()
    final = pd.read_csv(tmp_path / "results/benchmarks/final/trials.csv")
    assert final["round"].tolist()[:6] == [1, 1, 2, 2, 3, 3]
    assert "Nothing to be done" in snakemake(tmp_path, "tar").text
    assert "Nothing to be done" in snakemake(tmp_path, "report").text
    code = "import loader; print(sum(len(batch['index']) for batch in loader.make_loader()))"
    assert command(sys.executable, "-c", code, cwd=tmp_path / "results").text.strip() == "24"


def test_formats_are_converted_and_timed_together_and_each_keeps_its_own_results(tmp_path, source):
    class_folders(source, 24)
    result = snakemake(tmp_path, config=["source=source", *BRIEF, "formats=files,tar,zarr"])
    assert result.jobs == {"scan", "bench", "all"} | CONVERTING | REPORTING
    files = {path.parent.name: path for path in tmp_path.glob("results/benchmarks/*/trials.csv")}
    trials = {name: pd.read_csv(files[name]) for name in ("files", "tar", "zarr")}
    assert all({*own.format} == {name} for name, own in trials.items())
    assert len({job for own in trials.values() for job in own.job}) == 1
    assert "Nothing to be done" in snakemake(tmp_path).text

    kept = files["zarr"].read_text()
    assert snakemake(tmp_path, "-R", "bench_tar").jobs == {"bench_tar", "all"} | REPORTING
    assert files["zarr"].read_text() == kept
    assert {"prepare", "index", "verify"} <= snakemake(tmp_path, "convert", "-R", "index").jobs


def test_a_scan_that_is_forced_reaches_the_copies_then_or_later(tmp_path, source):
    (source / "a").mkdir()
    file = source / "a/0.jpg"
    for number, targets in enumerate((["convert"], ["convert"], ["scan", "convert"])):
        file.write_bytes(content := jpeg(number).ljust(5000, b"\0"))
        os.utime(file, (1, 1))  # so that no run sees the change by itself
        snakemake(tmp_path, targets[0], "-R", "scan", config=["source=source", "formats=tar"])
        for target in targets[1:]:
            snakemake(tmp_path, target)
        assert feedrate.open(tmp_path / "results/data/tar")[0]["image"] == content
