"""The demo with every loader, on two thirds of its pictures and in as many batches."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import psutil
import pytest

from feedrate.adapters import LOADERS
from making import FORMATS
from running import SNAKEMAKE, command, snakemake


def running_steps(process):
    """By command line, so that a job and its forks count once."""
    lines = set()
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if len(line := child.cmdline()) > 3 and line[2].endswith("launch.py"):
                lines.add(tuple(line))
    return [line[3] for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize(
    "formats", [("files", "tfrecord"), pytest.param((), marks=pytest.mark.exhaustive)]
)
def test_the_demo_ranks_all_pairs_and_times_each_alone(tmp_path, formats):
    fewer = ["--config", "limit=128", "batch_size=32"]
    if formats:
        fewer.append(f"formats={','.join(formats)}")
    with open(tmp_path / "log", "w") as log:
        process = subprocess.Popen([*SNAKEMAKE, *fewer], cwd=tmp_path, stderr=log)
    seen = []
    while process.poll() is None:
        seen.append(running_steps(process))
        time.sleep(0.2)
    text, results = (tmp_path / "log").read_text(), tmp_path / "results"
    assert process.returncode == 0, text
    assert {tuple(steps) for steps in seen if "bench" in steps} == {("bench",)}

    summary = pd.read_csv(results / "summary.csv")
    summary["warm"] = summary.cache == "warm"
    cells = summary.set_index(["format", "loader", "workload", "warm"]).status.to_dict()
    has_dali = find_spec("nvidia") and find_spec("nvidia.dali")
    assert cells == {
        (format, loader, *work): "ok" if has_dali or loader != "dali" else "unsupported"
        for format, loader in product(formats or FORMATS, LOADERS)
        for work in [("raw", False), ("raw", True), ("train", True)]
    }
    answer = json.loads((results / "recommendation.json").read_text())
    chosen = summary.set_index("cell").loc[answer["cell"]]
    assert (chosen.workload, chosen.place, answer["demo"]) == ("train", 1, True)

    page = (results / "report.html").read_text()
    charts = ("Speed by", "Cold against warm", "Shuffle quality", "Batch waits", "Size on disk")
    assert all(f'aria-label="{title}' in page for title in charts) and "This is the demo" in page
    assert "Ranking for train" in text and text.endswith(f"Report: {results}/report.html\n")
    assert "samples/s" in command(sys.executable, "loader.py", cwd=results, check=True).text
    assert "Nothing to be done" in snakemake(tmp_path).text

    snakemake(tmp_path, "--report", "all.zip")
    attached = {Path(name).name for name in ZipFile(tmp_path / "all.zip").namelist()}
    assert attached >= {"report.md", "summary.csv", "skipped.csv", "trials.csv", "loader.py"}
