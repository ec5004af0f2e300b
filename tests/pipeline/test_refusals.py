"""Bad input gets one line and a non-zero exit, before any work, and nothing is lost."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

import feedrate
from feedrate.pipeline.outdir import Outdir
from making import class_folders, jpeg, snapshot, write_files
from running import BIN, BRIEF, command, snakemake


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (["source=nowhere"], 'nowhere" does not exist'),
        (["source=empty"], 'empty" holds nothing that feedrate reads'),
        (["source=source/class0/0000.jpg"], "is one sample"),
        (["sorce=source"], 'Did you mean "source"'),
        (["source=source", "formats=tar,avro"], 'unknown format "avro"'),
        (["source=source", "outdir=source/out"], "is inside the source"),
        (["source=source", "storage={a: link/data}"], "is inside the source"),
        (["source=source", "outdir=theirs"], 'summary.csv" exists, and feedrate did not make it'),
        (["source=source", "storage=theirs"], 'tar" exists, and feedrate did not make it'),
        (["source=source", "outdir=theirs/summary.csv"], "not a folder"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, source, settings, complaint):
    class_folders(source, 3)
    write_files(
        tmp_path, {"empty/README": b"", "theirs/summary.csv": b"a", "theirs/tar/a.tar": b"b"}
    )
    (tmp_path / "link").symlink_to(source)
    before = snapshot(tmp_path)
    assert complaint in snakemake(tmp_path, config=settings, check=False).complaint
    assert {k: v for k, v in snapshot(tmp_path).items() if not k.startswith(".snakemake")} == before


@pytest.mark.slow
def test_a_size_is_refused_for_a_source_without_pictures(tmp_path, source):
    for number in range(8):
        (source / f"class{number % 2}").mkdir(exist_ok=True, parents=True)
        soundfile.write(source / f"class{number % 2}/{number}.wav", np.full(800, number / 9), 8000)
    settings = ["source=source", "formats=tar", "size=96", *BRIEF]
    first = snakemake(tmp_path, config=settings, check=False)
    assert first.code and "config key size: this source has no pictures" in first.text
    assert "Traceback" not in first.text and "samples/s" not in first.text
    assert "Set size=none" in snakemake(tmp_path, check=False).complaint  # now before any work


@pytest.mark.slow
def test_a_mistyped_target_is_refused(tmp_path):
    assert 'Did you mean "tar"' in snakemake(tmp_path, "tarr", "-F", check=False).complaint


@pytest.mark.slow
def test_feedrate_run_writes_nothing_into_a_source_that_it_is_started_in(source):
    files = class_folders(source, 3)
    result = command(BIN / "feedrate", "run", "--config", "source=.", "outdir=../out", cwd=source)
    assert "the working directory" in result.complaint
    assert snapshot(source) == files


@pytest.mark.slow
def test_a_source_that_is_partly_unmounted_replaces_nothing(tmp_path, source):
    class_folders(source / "val", 12)
    class_folders(tmp_path / "disk", 40)
    (source / "train").symlink_to(tmp_path / "disk")
    snakemake(tmp_path, "convert_tar", config=["source=source"])
    before = snapshot(tmp_path / "results/data")
    shutil.move(source / "val", tmp_path / "val")
    assert 'val" had 12 images' in snakemake(tmp_path, check=False).complaint
    (source / "val").mkdir()
    assert 'val" had 12 images' in snakemake(tmp_path, check=False).complaint
    shutil.copytree(tmp_path / "val", source / "val", dirs_exist_ok=True)
    shutil.rmtree(tmp_path / "disk")
    assert "mounted" in snakemake(tmp_path, check=False).complaint
    assert snapshot(tmp_path / "results/data") == before


@pytest.mark.slow
def test_a_broken_image_stops_the_run_when_asked_to(tmp_path, source):
    write_files(source, {"good.jpg": jpeg(0), "bad.jpg": jpeg(1)[:700]})
    result = snakemake(tmp_path, config=["source=source", "on_bad_sample=fail"], check=False)
    assert result.code and 'bad.jpg": a truncated JPEG' in result.text.splitlines()[-1]
    assert "Traceback" not in result.text
    assert not (tmp_path / "results/data").exists()


@pytest.mark.slow
def test_finished_data_gives_way_only_to_overwrite(tmp_path):
    first, second = (class_folders(tmp_path / name, count) for name, count in (("a", 3), ("b", 4)))
    data = tmp_path / "results/data/tar"
    snakemake(tmp_path, "convert_tar", config=["source=a"])
    before = snapshot(data)
    for change in ("source=b", "limit=2", "seed=1"):
        assert "overwrite=true" in snakemake(tmp_path, config=[change], check=False).complaint
    elsewhere = ["source=b", "outdir=other", "storage=results/data"]
    assert "another outdir" in snakemake(tmp_path, config=elsewhere, check=False).complaint

    # Consent that was given to another run does not carry over.
    snakemake(tmp_path, "scan", config=["source=b", "overwrite=true"])
    assert "overwrite=true" in snakemake(tmp_path, check=False).complaint
    snakemake(tmp_path, "scan", config=["source=a"])

    shutil.move(tmp_path / "a", tmp_path / "unmounted")
    assert "does not exist" in snakemake(tmp_path, check=False).complaint
    (tmp_path / "a").mkdir()
    assert "mounted" in snakemake(tmp_path, check=False).complaint
    assert snapshot(data) == before
    assert {record["name"]: record["image"] for record in feedrate.open(data)} == first

    snakemake(tmp_path, "convert_tar", config=["source=b", "overwrite=true"])
    assert {record["name"]: record["image"] for record in feedrate.open(data)} == second
    assert "overwrite=true" in snakemake(tmp_path, config=["seed=1"], check=False).complaint


def test_storages_note_what_one_dataset_was_made_from_at_the_same_time(tmp_path):
    outdir = Outdir(tmp_path)

    def note(storage):
        for _ in range(50):
            outdir.note_provenance("id", storage, {"source": "a"})

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(note, ["one", "two"]))
    assert (outdir.provenance("id"), outdir.provenance("other")) == ({"source": "a"}, None)
