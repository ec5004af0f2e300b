"""The workload `write`."""

import csv
from dataclasses import replace

import pytest

from feedrate.bench.isolation import isolated
from feedrate.bench.writing import libraries
from feedrate.bench.writing.trial import WriteCell, write_trial
from feedrate.errors import Wrong
from making import FORMATS, class_folders, scan
from running import snakemake


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    root = tmp_path_factory.mktemp("write")
    class_folders(root / "source", 6)
    return scan(root / "source", root / "out")[0]


CELLS = [WriteCell("local", name, "feedrate", 16) for name in FORMATS]
CELLS += [WriteCell("local", name, own.name, 16) for name, own in libraries.LIBRARIES.items()]
CELLS += [WriteCell("local", "zarr", "zarr", 16, store) for store in ("sharded", "zip")]
CELLS += [WriteCell("local", "zarr", "feedrate", 16, "sharded")]


@pytest.mark.parametrize("cell", CELLS, ids=lambda own: f"{own.format} {own.writer} {own.store}")
def test_a_writer_gets_a_rate_and_a_size(table, tmp_path, cell):
    outcome = isolated(
        write_trial, cell, table, 0.0, tmp_path / "data", tmp_path / "work", timeout=60
    )
    assert outcome.status == "ok", outcome.reason
    assert outcome.value["bytes_per_sample"] > 0.9 * table.bytes / len(table)


def test_a_writer_that_loses_a_sample_is_wrong(table, tmp_path, monkeypatch):
    usual = libraries.LIBRARIES["files"]
    lossy = usual._replace(read=lambda target: [*usual.read(target)][1:])
    monkeypatch.setitem(libraries.LIBRARIES, "files", lossy)
    with pytest.raises(Wrong, match="read back"):
        write_trial(
            replace(CELLS[0], format="files", writer="Python"),
            table,
            0,
            tmp_path / "a",
            tmp_path / "b",
        )


@pytest.mark.slow
def test_the_report_ranks_the_writers(tmp_path):
    class_folders(tmp_path / "source", 6)
    config = ["source=source", "preset=quick", "loaders=feedrate", "diagnose=false"]
    result = snakemake(tmp_path, config=[*config, "workloads=write", "formats=tar"])
    with open(tmp_path / "results/writes.csv", newline="") as file:
        rows = [*csv.DictReader(file)]
    assert len(rows) == 2 * (4 + 3) and {row["status"] for row in rows} == {"ok"}
    assert {row["images"] for row in rows if row["encode_ms"]} == {"jpeg", "png", "pixels"}
    assert "Batches of 1,024 on local: tar + " in result.text
    assert "Read back, samples/s" in (tmp_path / "results/report.html").read_text()
    assert [path.name for path in (tmp_path / "results/data").iterdir()] == ["tar"]
    assert not snakemake(tmp_path, "-n").jobs
