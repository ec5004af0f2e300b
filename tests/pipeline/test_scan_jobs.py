"""A source with a reader is listed by one job and checked by several."""

import json
import shutil

import pytest

import feedrate
from feedrate import config
from feedrate.pipeline import job_params
from feedrate.pipeline.invocation import Invocation
from feedrate.pipeline.run import Run
from feedrate.sources.summary import SourceSummary
from making import jpeg, skipped, write_files
from running import snakemake


@pytest.mark.slow
def test_a_list_of_images_is_checked_in_parts_and_listed_again_only_when_needed(tmp_path, source):
    files = write_files(source, {f"{n}.jpg": jpeg(n).ljust(3_000_000, b"\0") for n in range(12)})
    write_files(source, {"bad.jpg": jpeg(0)[:700]})
    (source / "list.txt").write_text("".join(f"{name} 1\n" for name in [*files, "bad.jpg"]))
    results, settings = tmp_path / "results", ["source=source/list.txt"]
    snakemake(tmp_path, "convert_files", config=settings)
    assert len([*results.glob(".feedrate/receipts/scan/*.part*.json")]) == 2
    assert {r["name"]: r["image"] for r in feedrate.open(results / "data/files")} == files
    assert skipped(results) == {"bad.jpg": "a truncated JPEG"}

    # Only a scan that has yet to run needs the inventory.
    shutil.rmtree(results / ".feedrate/listing/inventory")
    assert "Nothing to be done" in snakemake(tmp_path, "convert_files").text
    (results / "samples.parquet").unlink()
    assert "scan: 12 samples" in snakemake(tmp_path, "scan").text


class Wildcards(dict):
    __getattr__ = dict.__getitem__


def test_a_job_gets_the_parameters_that_its_run_planned(tmp_path):
    variants = {"v": {"formats": "zarr", "compression": "zstd"}}
    settings = config.parse({"source": "/caf\udce9", "outdir": tmp_path, "variants": variants})
    run = Run(settings, Invocation(), SourceSummary("", files=10, bytes=1000))
    wildcards = Wildcards(storage="local", dataset="zarr-v", part="1")
    for params in (run.scan.params(wildcards), run.convert.params(wildcards), run.report_params()):
        assert job_params.from_json(type(params), json.loads(job_params.to_json(params))) == params
