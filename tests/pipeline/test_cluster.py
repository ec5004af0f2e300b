"""The pipeline on a real SLURM with two nodes, and what it asks of one."""

import json
import re
import sys

import pandas as pd
import pytest

from feedrate import config
from feedrate.durable import write_json
from feedrate.pipeline import plan_file, resources
from feedrate.pipeline.invocation import Invocation
from feedrate.pipeline.run import Run
from feedrate.sources.summary import SourceSummary
from making import ROOT, jpeg, snapshot, write_files
from running import BRIEF, command, install, snakemake, wheel

WITH_SLURM = ROOT / "scripts/with-slurm"


@pytest.mark.slow
def test_a_cancelled_run_finishes_on_two_nodes_with_the_data_of_a_local_run(tmp_path):
    if command(WITH_SLURM, "--installed", cwd=tmp_path).code:
        pytest.skip("no SLURM, or no root: run scripts/with-slurm --install")
    picture, source = jpeg(0), tmp_path / "it's `$ource`"
    write_files(source, {f"c{n % 3}/{n}.jpg": picture + b"%45000d" % n for n in range(800)})
    data = [f"source={source}", "shard_size=50KB", "formats=tar"]
    profile = [
        "--profile",
        "profiles/slurm",
        "--retries=0",
        "--slurm-init-seconds-before-status-checks=2",
    ]
    account = ["--default-resources", "slurm_account=feedrate", "slurm_partition=main"]
    storage = "storage={shared: data, node: scratch://$TMPDIR}"
    run = [install(wheel(tmp_path), tmp_path), "run", *profile, *account, "--config", *data]
    run += [*BRIEF, "nodes=2", storage]
    (tmp_path / "tmp").mkdir()
    inside = [
        WITH_SLURM,
        "env",
        f"TMPDIR={tmp_path}/tmp",
        sys.executable,
        ROOT / "tests/support/on_slurm.py",
    ]
    text = command(*inside, *run, cwd=tmp_path, check=True).text

    told = json.loads((tmp_path / "told.json").read_text())
    assert told["codes"] == [1, 0] and 5 <= len(told["kept"]) < 800, text
    assert told["kept"] == {n: (tmp_path / "data/tar" / n).stat().st_mtime_ns for n in told["kept"]}
    jobs = {
        job["JobId"]: job for job in (dict(re.findall(r"(\w+)=(\S*)", j)) for j in told["jobs"])
    }
    parts = [jobs[number] for number in re.findall(r"jobid (\d+) .*rule_convert_part", text)]
    assert "CANCELLED" in {job["JobState"] for job in parts}
    assert {j["NodeList"] for j in parts if j["JobState"] == "COMPLETED"} == {"node1", "node2"}
    assert text.count("scan: listed") == 1 and "800 records verified" in text

    rows = pd.read_csv(tmp_path / "results/summary.csv")
    assert set(zip(rows.status, rows.world_size, rows.nodes, strict=True)) == {("ok", 2, 2)}
    assert set(rows.storage) == {"shared", "node"} and rows.scaling_efficiency.min() > 0
    assert not [*tmp_path.glob("tmp/feedrate-*")]
    assert "Report:" in command(run[0], "run", "report", cwd=tmp_path, check=True).text

    snakemake(tmp_path, "convert", config=[*data, "outdir=local"])
    one, other = (snapshot(tmp_path / folder) for folder in ("data/tar", "local/data/tar"))
    assert [name for name in one | other if one[name] != other[name]] == ["_feedrate/claim.json"]


def plan(tmp_path, files, **settings):
    settings = config.parse({"source": "/a", "outdir": tmp_path, **settings})
    return Run(settings, Invocation(cluster=True), SourceSummary("", files, files * 100_000))


def test_memory_and_time_follow_the_data_and_grow_on_retry(tmp_path):
    small, large = (plan(tmp_path, files) for files in (10**4, 10**8))
    for name in ("mem_mb", "runtime"):
        little, much = (resources.of(run, "convert")[name] for run in (small, large))
        assert much(None, 1) > 2 * little(None, 1) == little(None, 2)
    assert large.convert.parts == 64 and "index" in resources.light_rules(small)
    assert not resources.light_rules(large)


def test_the_scan_runs_on_the_login_node_only_if_that_sees_the_source(tmp_path, source):
    assert "scan" in resources.light_rules(plan(tmp_path, 100, source=source))
    assert "scan" not in resources.light_rules(plan(tmp_path, 100, source=source / "elsewhere"))


def test_a_timed_job_has_its_nodes_and_the_storage_to_itself(tmp_path):
    asked = resources.of(plan(tmp_path, 100, nodes=4, world_size=8), "bench")
    assert (asked["slurm_extra"], asked["nodes"]) == ("--exclusive", 4)
    assert asked["machine"](None) == resources.MACHINE


def test_only_timed_jobs_ask_for_gpus_and_a_device_converts_nothing_again(tmp_path):
    usual, cuda = (plan(tmp_path, 100, nodes=4, world_size=8, device=d) for d in ("cpu", "cuda"))
    asked = resources.of(cuda, "bench")
    assert (asked["gres"], asked["tasks_per_gpu"]) == ("gpu:2", 0)
    assert "gres" not in resources.of(cuda, "convert") | resources.of(usual, "bench")
    assert "gres" not in resources.of(plan(tmp_path, 100, device="cuda", workloads="raw"), "bench")

    def keys(*receipts):
        """A receipt's name ends in a random part."""
        return {receipt.rpartition("-")[0] for receipt in receipts}

    decided = usual.to_json()["decided"]
    listed = Run(cuda.settings, cuda.invocation, None, {"list_source": decided["list_source"]})
    assert keys(*listed.convert.verified("tar")) == keys(*usual.convert.verified("tar"))
    converted = {step: token for step, token in decided.items() if not step.startswith("bench_")}
    for run, count in ((usual, 1), (cuda, 2)):
        again = Run(run.settings, run.invocation, None, dict(converted))
        assert len(keys(again.bench.receipts["tar"], usual.bench.receipts["tar"])) == count


def test_a_job_gets_its_runs_plan_and_refuses_a_later_ones(tmp_path, monkeypatch):
    run = plan(tmp_path, 100, variants={"v": {"formats": "tar", "shard_size": "1MB"}})
    monkeypatch.setenv("FEEDRATE_PLAN", "")
    write_json(run.outdir.plan, saved := plan_file.export(run.to_json(), None))
    assert Run.from_json(plan_file.load(run.outdir, False)).everything == run.everything
    write_json(run.outdir.plan, saved | {"name": "later"})
    with pytest.raises(Exception, match="earlier run"):
        plan_file.load(run.outdir, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--workflow-profile", "slrum"], 'Did you mean "slurm"'),
        (["--config", "nodes=2"], "needs a cluster"),
    ],
)
def test_what_would_land_on_the_login_node_is_refused(tmp_path, arguments, words):
    assert words in snakemake(tmp_path, *arguments, check=False).complaint
