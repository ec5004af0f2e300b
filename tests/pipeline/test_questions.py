"""More questions, by config: variants, access patterns, sweeps and the cache's state."""

import json
import shlex

import pandas as pd
import pytest

import feedrate
from feedrate import config, machine
from feedrate.pipeline.estimate import expected_options, image_bytes
from feedrate.pipeline.invocation import Invocation
from feedrate.pipeline.run import Run
from feedrate.sources import folder
from feedrate.sources.summary import SourceSummary
from making import class_folders
from running import BIN, BRIEF, SNAKEMAKE, command, snakemake, stamps, with_small_tmpfs

QUESTIONS = """
source: source
preset: quick
diagnose: false
formats: zarr
loaders: feedrate
workloads: train
access: [shuffled, "slice:3:5"]
sweep: {workers: [1]}
variants:
  packed: {compression: zstd, store: zip}
  small: {images: jpeg, short_side: 20}
"""


@pytest.mark.slow
def test_variants_access_patterns_and_sweeps_are_rows(tmp_path, source):
    files, results = class_folders(source, 24), tmp_path / "results"
    (tmp_path / "questions.yaml").write_text(QUESTIONS)
    snakemake(tmp_path, "--configfile", "questions.yaml")
    rows = pd.read_csv(results / "summary.csv")
    assert set(rows.status) == {"ok"} and (rows.conversion_s > 0).all() and rows.disk_bytes.all()
    assert rows.variant.value_counts().to_dict() == {"default": 4, "packed": 4, "small": 4}
    assert set(rows.variant[rows.lossy]) == {"small"}
    assert set(rows.ranking[rows.lossy]).isdisjoint(rows.ranking[~rows.lossy])
    assert sorted(rows.variant[rows.decides]) == ["default", "packed"]

    packed = feedrate.open(results / "data/zarr-packed")
    assert {record["name"]: record["image"] for record in packed} == files
    command(BIN / "feedrate", "verify", results / "data/zarr-small", cwd=tmp_path, check=True)
    page = (results / "report.html").read_text()
    assert all(text in page for text in ("lossy jpeg-20", "records 3 to 7", "Sweep of workers"))

    assert "Nothing to be done" in snakemake(tmp_path).text
    before = stamps(results / "data")
    snakemake(tmp_path, "convert", config=["variants={small: {images: png}}"])
    assert feedrate.open(results / "data/zarr-small")[0]["image"].startswith(b"\x89PNG")
    kept = {path: stamp for path, stamp in before.items() if "zarr-small" not in path.parts}
    assert kept.items() <= stamps(results / "data").items()


@pytest.mark.slow
def test_on_tmpfs_the_row_and_the_report_say_that_cold_is_not_proven(tmp_path, source):
    class_folders(source, 24)
    (tmp_path / "disk").mkdir()
    settings = ["source=source", "storage=disk", *BRIEF, "workloads=raw,train", "cache=cold"]
    script = shlex.join([*SNAKEMAKE, "tar", "--config", *settings])
    if (result := with_small_tmpfs(tmp_path / "disk", "20m", script, tmp_path)) is None:
        pytest.skip("cannot mount a tmpfs here")
    assert result.code == 0, result.text
    rows, why = pd.read_csv(tmp_path / "results/summary.csv"), "tmpfs keeps its files in memory"
    assert sorted(rows.workload + " " + rows.cache) == ["raw unknown", "raw warm", "train unknown"]
    assert set(rows.reason[rows.cache == "unknown"]) == {f"not proven cold: {why}"}
    assert why in (tmp_path / "results/report.html").read_text() and why in result.text
    assert json.loads((tmp_path / "results/recommendation.json").read_text())["cache"] == "unknown"


@pytest.mark.parametrize(
    ("memories", "given", "state"),
    [(0.9, "auto", "warm"), (1.1, "auto", "cold"), (1.1, "warm", "warm"), (0.1, "cold", "cold")],
)
def test_training_is_cold_when_the_whole_dataset_exceeds_memory(tmp_path, memories, given, state):
    given = {"limit": 10, "cache": given, "memory": "10GB"}
    settings = config.parse({"source": "/a", "outdir": tmp_path} | given)
    summary = SourceSummary("", files=10**6, bytes=int(memories * 1e10))
    assert expected_options(Run(settings, Invocation(), summary)).cache == state


def test_a_copy_that_outgrows_memory_trains_cold(tmp_path, source, monkeypatch):
    class_folders(source, 100)  # of 48 by 36 pixels, and about 1 KB each
    variants = {"raw": {"images": "pixels"}, "small": {"images": "pixels", "short_side": 18}}
    settings = config.parse({"source": source, "outdir": tmp_path / "o", "variants": variants})
    summary = folder.summarise(source)
    sizes = [image_bytes(variant, summary) for variant in settings.copies("tar")[1:]]
    assert sizes == pytest.approx([48 * 36 * 3, 24 * 18 * 3], rel=0.05)
    monkeypatch.setattr(machine, "memory", lambda: 300_000)
    options = expected_options(Run(settings, Invocation(), summary))
    assert [*map(options.state, ("original", "pixels", "pixels-18"))] == ["warm", "cold", "warm"]
