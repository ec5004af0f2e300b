"""Several storages in one run, and a source on S3."""

import os
import shutil
import subprocess
import time

import pandas as pd
import pytest

import feedrate
from examples import coco
from feedrate.durable import store
from making import class_folders, jpeg, snapshot
from running import BRIEF, SNAKEMAKE, snakemake

pytestmark = pytest.mark.slow


def test_one_report_ranks_disk_s3_and_scratch_from_a_source_on_s3(
    tmp_path, prefix, proxy, monkeypatch
):
    for n in range(30):
        store(prefix, f"source/c{n % 3}/{n}.jpg", jpeg(n))
    proxy.fail, scratch = 0.02, tmp_path / "node"
    storage = f"storage={{disk: data, far: '{prefix}/data', near: scratch://$NODE_DISK}}"
    settings = [f"source={prefix}/source", storage, "formats=files", "batch_size=8", *BRIEF]
    monkeypatch.setenv("NODE_DISK", str(scratch))
    result = snakemake(tmp_path, config=settings)
    assert "a job will list the source" in result.text and not [*scratch.iterdir()]

    rows = pd.read_csv(tmp_path / "results/summary.csv").groupby("storage").first()
    assert set(rows.status) == {"ok"} and [*rows.index] == ["disk", "far", "near"]
    assert rows.cache["far"] == "unknown" and rows.first_epoch_requests["far"] >= 30
    assert rows.stage_s["near"] > 0 and rows.stage_s.count() == 1
    page = (tmp_path / "results/report.html").read_text()
    assert all(f"(raw, on {name})" in page for name in rows.index)
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in written + result.text.encode()

    with monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        elsewhere = snakemake(tmp_path, check=False)
    assert "now lead to 127.0.0.1:9" in elsewhere.complaint

    store(prefix, "source/c0/new.jpg", jpeg(99))
    again = snakemake(tmp_path, "scan")
    assert not again.jobs and "If it has changed, add -R scan" in again.text
    assert "scan: 31 images" in snakemake(tmp_path, "scan", "-R", "scan").text


def test_a_source_of_another_kind_on_s3_is_copied_and_never_pointed_at(tmp_path, prefix):
    count = coco.make(tmp_path / "coco")
    for name, data in snapshot(tmp_path / "coco").items():
        store(prefix, name, data)
    result = snakemake(tmp_path, "convert_files", config=[f"source={prefix}"])
    assert "found COCO annotations" in result.text
    shutil.rmtree(tmp_path / "results/.feedrate")
    splits = (feedrate.open(tmp_path / "results/data/files", name) for name in ("train", "val"))
    assert sum(len([*split]) for split in splits) == count


def test_a_wrong_bucket_ends_the_run_with_one_line(tmp_path, proxy):
    result = snakemake(tmp_path, config=["storage=s3://feedrat/data"], check=False)
    assert 'has no bucket "feedrat"' in result.complaint


def test_a_run_that_loses_its_server_says_so_and_ends(tmp_path, source, prefix, proxy):
    class_folders(source, 60)
    proxy.latency_s = 0.02
    settings = [f"source={source}", f"storage={prefix}", "formats=tar", "shard_size=1KB", *BRIEF]
    run = subprocess.Popen(
        [*SNAKEMAKE, "--config", *settings],
        cwd=tmp_path,
        env=os.environ | {"AWS_MAX_ATTEMPTS": "3"},
        stderr=subprocess.PIPE,
        text=True,
    )
    while run.poll() is None and not [*tmp_path.glob("results/.feedrate/conversions/*/shards/t*")]:
        time.sleep(0.05)
    proxy.stop()
    text = run.communicate(timeout=300)[1]
    assert run.returncode and "Traceback" not in text
    assert f"127.0.0.1:{proxy.port} is not answering" in text.splitlines()[-1]
