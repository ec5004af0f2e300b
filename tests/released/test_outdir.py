"""An outdir that a release left still gives its results, and a new run keeps its data."""

import csv
import json
import re
import runpy
import shutil
from dataclasses import replace

import pytest

import feedrate
import generated
from feedrate.cli import main
from feedrate.pipeline import report_steps
from feedrate.pipeline.outdir import Outdir
from feedrate.pipeline.run import Run
from making import jpeg, snapshot, write_files
from released.archives import RELEASES, at_home, notes
from running import BRIEF, snakemake, stamps

pytestmark = pytest.mark.parametrize("release", RELEASES)
PAIRS = [f"{f}+{loader}" for f in ("files", "tar") for loader in ("torch", "dali", "feedrate")]


@pytest.fixture
def results(unpacked, release):
    with at_home(unpacked(release), "sources/images", "results") as home:
        yield home / "results"


def rates(results):
    with open(results / "summary.csv", newline="") as file:
        return {row["cell"]: (row["status"], row["samples_per_s"]) for row in csv.DictReader(file)}


def assert_an_epoch_is_whole(release, file, alone):
    names = notes(release)["datasets"]["images/tar"]["order"]["train"]
    records = notes(release)["sources"]["images"]["train"]
    [[batches]] = generated.run_file(file, alone, generated.epochs, None, 1, 1)
    labels = [pair for b in batches for pair in zip(b["index"], b["label"], strict=True)]
    assert sorted(labels) == [(index, records[name]["label"]) for index, name in enumerate(names)]
    assert {batch["image"].shape[1:] for batch in batches} == {(3, 224, 224)}


@pytest.mark.parametrize("pair", PAIRS)
def test_a_loader_runs_as_it_was_exported_and_as_it_is_exported_now(
    unpacked, release, results, pair, tmp_path, capsys
):
    if "dali" in pair:
        pytest.importorskip("nvidia.dali")
    alone, file = "feedrate" not in pair, tmp_path / "loader.py"
    assert main(["loader", str(results), pair]) == 0
    file.write_text(capsys.readouterr().out)
    assert_an_epoch_is_whole(release, file, alone)
    exported = shutil.copy(unpacked(release) / f"exported/{pair}.py", tmp_path / "exported.py")
    assert_an_epoch_is_whole(release, exported, alone)


def test_its_results_can_be_compared(unpacked, release, tmp_path, capsys):
    before = unpacked(release) / "results"
    after = shutil.copytree(before, tmp_path / "after")
    assert main(["compare", str(before), str(after), "--all"]) == 0
    printed = capsys.readouterr().out
    assert all(pair.replace("+", " + ") in printed for pair in PAIRS)


def test_its_trials_give_the_same_report(results):
    """By the steps themselves: the target `report` takes no trials of another machine."""
    measured = rates(results)
    recommended = json.loads((results / "recommendation.json").read_text())["cell"]
    for name in ("summary.csv", "recommendation.json", "report.html", "report.md"):
        (results / name).unlink()
    run = Run.from_json(json.loads(Outdir(results).plan.read_text()))
    [scan] = results.rglob("scan/*done*")
    job = replace(run.report_params(), scan=str(scan))
    report_steps.aggregate(job)
    report_steps.report(job)
    assert rates(results) == measured and {status for status, _ in measured.values()} == {"ok"}
    assert json.loads((results / "recommendation.json").read_text())["cell"] == recommended
    assert 'aria-label="Speed by' in (results / "report.html").read_text()
    assert "samples/s" in (results / "report.md").read_text()


@pytest.mark.slow
def test_a_new_run_rewrites_no_data(results, tmp_path):
    """Unpacking has touched the source, so it is scanned again and the indices are written."""

    def written():
        return {p: stamp for p, stamp in stamps(results / "data").items() if p.suffix == ".tar"}

    before, contents = written(), snapshot(results / "data")
    text = snakemake(tmp_path, "convert", "tar", config=[f"outdir={results}", *BRIEF]).text
    assert len(before) > 2 and written() == before
    now = snapshot(results / "data")
    changed = {name for name in {*now, *contents} if now.get(name) != contents.get(name)}
    # A new index has the payloads' checksums in a file of their own, which the manifest lists.
    added = ("dataset.json", "_feedrate/checksums-image.npy")
    assert changed == {f"{format}/{name}" for format in ("files", "tar") for name in added}
    assert re.findall(r"(\w+): 64 records verified", text) in (["files", "tar"], ["tar", "files"])
    assert text.endswith(f"Report: {results}/report.html\n")
    assert not [*results.glob("*.edited-*")]


@pytest.mark.slow
def test_its_datasets_can_be_appended_to(unpacked, release, results, tmp_path):
    source, tar = results.parent / "sources/images", results / "data/tar"
    before, shards = {s: [*feedrate.open(tar, s)] for s in ("train", "val")}, stamps(tar)
    write_files(source, {"train/0 first/new.jpg": jpeg(1)})
    snakemake(tmp_path, "convert", config=[f"outdir={results}"])
    for format in ("files", "tar"):
        train, val = (feedrate.open(results / "data" / format, split) for split in before)
        new = {"name": "train/0 first/new.jpg", "image": jpeg(1), "label": len(train.classes) - 1}
        assert [*train] == [*before["train"], new] and [*val] == before["val"]
    assert all(own in stamps(tar).items() for own in shards.items() if own[0].suffix == ".tar")
    # It takes a sample's key for its row's number, so it must stop before it gives a wrong label.
    code = runpy.run_path(unpacked(release) / "exported/tar+dali.py")
    with pytest.raises(KeyError):
        code["make_loader"]("val")
