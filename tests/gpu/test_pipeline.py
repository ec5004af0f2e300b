"""A whole run with `device=cuda`, on a real GPU."""

import csv
import json
import sys

import pytest
import torch

from making import ROOT, class_folders
from running import command

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

SMALL = "source=source preset=quick formats=files loaders=torch,feedrate workloads=train"


@pytest.mark.slow
def test_a_run_ranks_on_the_gpu_names_it_and_writes_a_loader_for_it(tmp_path, source):
    pytest.importorskip("snakemake")
    class_folders(source, 64)
    run = [sys.executable, "-m", "snakemake", "--snakefile", ROOT / "Snakefile", "--cores", "4"]
    settings = [*SMALL.split(), "batch_size=8", "diagnose=false", "device=cuda"]
    said = command(*run, "--config", *settings, cwd=tmp_path, check=True).text
    results, name = tmp_path / "results", torch.cuda.get_device_name(0)
    assert "device=cuda" in said and f"onto the {name}" in (results / "report.md").read_text()

    with open(results / "benchmarks/files/trials.csv", newline="") as file:
        trials = {(t["loader"], t["device"], t["gpu"], t["status"]) for t in csv.DictReader(file)}
    assert trials == {(loader, "cuda", name, "ok") for loader in ("torch", "feedrate")}
    answer = json.loads((results / "recommendation.json").read_text())
    assert (answer["device"], answer["gpu"]) == ("cuda", name)
    assert "find_gpu()" in (results / "loader.py").read_text()
