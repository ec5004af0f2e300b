"""The diagnosis, as a run makes it. `scripts/measure diagnosis` tries it on real data."""

import json
import shlex

import pandas as pd
import pytest
from PIL import Image

from feedrate.report.diagnosis import describe_change
from making import encoded, jpeg, write_files
from running import snakemake

SMALL = ["source=source", "preset=quick", "formats=files", "loaders=feedrate", "workloads=train"]


@pytest.mark.slow
def test_a_run_explains_its_result_and_a_new_target_repeats_no_ranking(tmp_path, source):
    pictures = {f"c{n % 2}/{n}.jpg": encoded(Image.new("RGB", (900, 700), n)) for n in range(16)}
    write_files(source, pictures)
    results = tmp_path / "results"
    text = snakemake(tmp_path, config=[*SMALL, "batch_size=2", "target_rate=5"]).text
    assert "Will converting help? No: do not convert." in text
    assert "Will it feed my GPU? Yes" in (results / "report.md").read_text().replace("*", "")

    trials = pd.read_csv(results / "benchmarks/diagnose/trials.csv")
    assert set(trials.status) == {"ok"}
    expected = {"bandwidth", "opens", "decoding", "handover", "target_rate=5", "format=tar"}
    assert expected | {"images=jpeg-256", "change=none"} <= set(trials.sweep)
    (row,) = pd.read_csv(results / "summary.csv").itertuples()  # none of them is ranked
    answer = json.loads((results / "recommendation.json").read_text())
    assert (answer["bottleneck"], answer["cost"]) == (row.bottleneck, None) and row.decoding_per_s
    assert [path.name for path in (results / "data").iterdir()] == ["files"]

    again = snakemake(tmp_path, config=["target_rate=1e9"])
    assert again.jobs == {"diagnose", "aggregate", "report", "all"}
    assert "Will it feed my GPU? No: 0% utilisation." in again.text


@pytest.mark.slow
def test_every_advice_is_a_setting_that_can_be_typed(tmp_path, source):
    write_files(source, {"a/1.jpg": encoded(Image.new("RGB", (9, 9)))})
    changes = ("images=jpeg-256", "format=tar", "shard_size=1500000", "cache=warm", "batch_size=8")
    typed = shlex.split(
        " ".join(describe_change(label, {"format": "files"})[2] for label in changes)
    )
    text = snakemake(tmp_path, "-n", config=["source=source", *typed]).text
    assert all(word in text for word in ("px256", "formats=files,tar", "cache=warm", "size=8 "))


@pytest.mark.slow
def test_a_source_that_exceeds_memory_is_timed_cold_and_projected(tmp_path, source):
    write_files(source, {f"c{n % 2}/{n}.jpg": jpeg(n).ljust(60_000, b"\0") for n in range(200)})
    settings = [*SMALL, "formats=files,tar", "batch_size=8", "memory=5MB", "diagnose=false"]
    text = snakemake(tmp_path, config=settings).text
    assert "exceed the 5.0 MB of memory" in text
    rows = pd.read_csv(tmp_path / "results/summary.csv")
    assert rows.projected.all() and "warm" not in {*rows.cache}
    assert rows[rows.cache == "cold"].read_per_byte.between(0.9, 1.5).all()
