"""Each config in config/examples, on generated data. The loaders' own tests try every pair."""

import csv
import json
import sys
from importlib import import_module

import pyarrow.parquet as pq
import pytest

from examples.__main__ import NAMES
from making import ROOT
from running import command, snakemake, stamps

pytestmark = pytest.mark.slow

TIMED = (
    "arrays",
    "clips",
    "coco",
    "python",
    "tar",
    "videos",
    "weather",
)  # the others end once they are verified
FORMATS = {
    "arrays": "tiledb,memmap",
    "audio": "recordio",
    "clips": "zarr",
    "clips_json": "tfrecord",
    "coco": "files",
    "folder": "tar",
    "masks": "tar",
    "parquet": "tar",
    "patches": "zarr",
    "python": "zarr",
    "table": "files",
    "tokens": "existing",
    "videos": "tar",
    "weather": "existing",
    "yolo": "tfrecord",
    **dict.fromkeys(("tar", "tfrecord", "recordio"), "existing"),
}


def run(tmp_path, name, *arguments, config=(), **options):
    file = ROOT / f"config/examples/{name}.yaml"
    return snakemake(tmp_path, *arguments, "--configfile", file, config=config, **options)


def summary(tmp_path):
    with open(tmp_path / "results/summary.csv", newline="") as file:
        return [*csv.DictReader(file)]


def test_the_manual_shows_every_example():
    manual = (ROOT / "docs/sources.md").read_text()
    assert sorted(FORMATS) == NAMES and all(f"examples/{name}.yaml" in manual for name in NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_an_example_runs(tmp_path, name):
    records = import_module(f"examples.{name}").make(tmp_path / "example-data" / name)
    formats = FORMATS[name].split(",")
    loaders = "torch,dali,feedrate" if name == "tar" else "feedrate"
    config = ["preset=quick", "workloads=train", f"formats={FORMATS[name]}", f"loaders={loaders}"]
    config.append(f"diagnose={name == 'clips'}")
    result = run(tmp_path, name, *([] if name in TIMED else ["convert"]), config=config)
    assert "scan: found " in result.text
    assert pq.read_metadata(tmp_path / "results/samples.parquet").num_rows == records
    assert all(f"{format}: {records:,} records verified" in result.text for format in formats)
    if name in TIMED:
        assert {row["status"] for row in summary(tmp_path)} == {"ok"}
    if name in ("clips", "python"):
        code = "import loader; print(*next(iter(loader.make_loader())))"
        keys = command(sys.executable, "-c", code, cwd=tmp_path / "results", check=True).text
        wanted = (
            "image" if name == "python" else "image_lcam_front depth_lcam_front flow_lcam_front"
        )
        assert {*wanted.split(), "index"} <= {*keys.split()} and "seg" not in keys


def test_another_window_converts_nothing_and_an_edit_is_scanned_anew(tmp_path):
    import_module("examples.clips").make(tmp_path / "clips")
    brief = ["preset=quick", "workloads=raw", "formats=tar", "loaders=feedrate"]
    snakemake(tmp_path, "convert", config=["source=clips", *brief, "diagnose=false"])
    before = stamps(tmp_path / "results/data")

    window = "source={path: clips, seq_len: 16, modalities: depth}"
    result = snakemake(tmp_path, config=[window, *brief, "diagnose=false"])
    assert result.jobs == {"bench_tar", "final", "aggregate", "report", "all"}
    assert stamps(tmp_path / "results/data") == before
    assert "Reading only depth_lcam_front takes" in result.text
    assert {(row["epoch_samples"], row["batch_size"]) for row in summary(tmp_path)} == {("15", "1")}
    mistyped = snakemake(tmp_path, config=["source={path: clips, modalities: deph}"], check=False)
    assert 'unknown modality "deph"' in mistyped.text and mistyped.code

    next(tmp_path.glob("clips/*/*/P000/seg*/000003*")).unlink()
    assert "list_source" in snakemake(tmp_path, "convert").jobs
    fields = json.loads((tmp_path / "results/data/tar/dataset.json").read_text())["fields"]
    assert {field["name"] for field in fields if field["optional"]} >= {"seg_lcam_front"}
