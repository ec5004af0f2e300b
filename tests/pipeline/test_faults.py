"""After `kill -9` or a full disk nothing looks finished, and the same command finishes it."""

import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import conforming
import feedrate
from making import jpeg, write_files
from running import BIN, BRIEF, SNAKEMAKE, snakemake, stamps, with_small_tmpfs

pytestmark = pytest.mark.slow


def padded_images(source, count, size):
    return write_files(source, {f"{n}.jpg": jpeg(n).ljust(size, b"\0") for n in range(count)})


@pytest.mark.parametrize(
    ("format", "shard"),
    [
        ("tar", "*.tar"),
        ("zarr", "*/*/data/c/*"),
        pytest.param("tiledb", "*/__commits/*", marks=pytest.mark.exhaustive),
    ],
)
def test_a_killed_conversion_is_completed_with_its_finished_shards(tmp_path, source, format, shard):
    files, data = padded_images(source, 300, 2000), tmp_path / "results/data" / format
    arguments = [f"convert_{format}", "--config", "source=source", "shard_size=2KB"]
    process = subprocess.Popen([*SNAKEMAKE, *arguments], cwd=tmp_path, stderr=subprocess.DEVNULL)
    while len(list(data.glob(shard))) < 10:
        assert process.poll() is None
        time.sleep(0.002)
    assert "another run is using" in str(_second_run_while_stopped(process, tmp_path, arguments))
    for member in _tree(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()

    with pytest.raises(feedrate.FeedrateError, match="unfinished"):
        feedrate.open(data)
    begun = {path: path.stat().st_mtime_ns for path in data.glob(shard) if path.name[0] != "."}
    assert len(begun) < 300
    snakemake(tmp_path, *arguments)
    assert {record["name"]: record["image"] for record in feedrate.open(data)} == files
    # Each part may have been killed between finishing a shard and noting that it had.
    assert len(begun.items() - stamps(data).items()) <= 2
    assert len(list(data.glob(shard))) == 300 and not list(data.rglob("*.partial"))


def _tree(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def _second_run_while_stopped(process, cwd, arguments):
    for member in _tree(process):
        with suppress(psutil.NoSuchProcess):
            member.suspend()
    return snakemake(cwd, *arguments, check=False).complaint


def test_a_disk_that_is_too_small_stops_the_run_before_any_work(tmp_path, source):
    padded_images(source, 40, 100_000)
    (tmp_path / "disk").mkdir()
    two, one = (
        shlex.join([*SNAKEMAKE, "convert", "--config", "source=source", "storage=disk", formats])
        for formats in ("formats=tar,tfrecord", "formats=tar")
    )
    # What a copy already takes counts, so it can be written again on a disk that it fills.
    script = f"! {two} 2>first.log && test ! -e results/samples.parquet && {one} && {one} -F"
    result = with_small_tmpfs(tmp_path / "disk", "6m", script, tmp_path)
    if result is None:
        pytest.skip("cannot mount a small disk here")
    assert result.code == 0, result.text
    assert "estimated time: about" in result.text and "4.1 MB of the 6.3 MB free" in result.text
    last = (tmp_path / "first.log").read_text().splitlines()[-1]
    assert "need about 8.1 MB" in last and "6.3 MB free" in last


@pytest.mark.parametrize("format", [pytest.param("tar", marks=pytest.mark.exhaustive), "tiledb"])
def test_a_full_disk_is_named_and_the_same_command_completes_the_dataset(tmp_path, source, format):
    padded_images(source, 40, 100_000)
    (tmp_path / "disk").mkdir()
    settings = ["source=source", "storage=disk", "shard_size=500KB", "disk_check=false"]
    run = shlex.join([*SNAKEMAKE, f"convert_{format}", "--config", *settings])
    shards = "find disk -size +300k -type f -printf '%p %T@\\n' | sort"
    script = (
        f"! {run} 2>first.log && test ! -e disk/{format}/dataset.json && {shards} >before"
        f" && mount -o remount,size=20m disk && {run} && {shards} >after"
        f" && '{BIN}/feedrate' verify disk/{format}"
    )
    result = with_small_tmpfs(tmp_path / "disk", "2500k", script, tmp_path)
    if result is None or sys.platform != "linux":
        pytest.skip("cannot mount a small disk here")
    assert result.code == 0 and "40 records match" in result.text
    last = (tmp_path / "first.log").read_text().splitlines()[-1]
    assert "No space left on device" in last and f"disk/{format}" in last
    before, after = (
        set((tmp_path / name).read_text().splitlines()) for name in ("before", "after")
    )
    assert len(before & after) >= 3


def test_a_copy_that_fails_does_not_keep_the_others_from_finishing(tmp_path, source, monkeypatch):
    padded_images(source, 8, 2000)
    broken = conforming.example("python") + "\ndef write(*_):\n    raise OSError('no licence')\n"
    conforming.install(tmp_path / "site", monkeypatch, "sqlite", broken)
    settings = ["source=source", "formats=sqlite,tar"]
    for _ in range(2):
        result = snakemake(tmp_path, config=[*settings, *BRIEF], check=False)
        assert result.code == 1 and "verify" in result.jobs and "Use WebDataset tar" in result.text
        assert re.search("feedrate: sqlite: its conversion failed: .*no licence", result.text)
