"""feedrate as a step of a user's workflow, and its files as targets."""

import json
import shutil

import pytest

import feedrate
from making import ROOT, class_folders, jpeg, snapshot, write_files
from running import BIN, BRIEF, command, snakemake, stamps

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "config/examples/module"


def with_photos(folder):
    shutil.copytree(EXAMPLE, folder, dirs_exist_ok=True)
    class_folders(folder / "photos/training", 12)
    class_folders(folder / "photos/testing", 6)


def test_the_example_trains_and_trains_again_when_its_data_grows(tmp_path):
    def run(*arguments):
        return snakemake(tmp_path, *arguments, "--snakefile", "Snakefile")

    with_photos(tmp_path)
    before = snapshot(tmp_path)
    assert {"training_scan", "testing_verify", "train"} <= run("-n").jobs
    assert {k: v for k, v in snapshot(tmp_path).items() if k[0] != "."} == before
    run()
    assert (tmp_path / "accuracy.txt").read_text().startswith("trained on 12, right on ")
    assert [path.name for path in tmp_path.glob("training/results/data/*")] == ["tar"]
    kept = stamps(tmp_path / "testing") | stamps(tmp_path / "training")
    assert "Nothing to be done" in run().text
    assert kept == stamps(tmp_path / "testing") | stamps(tmp_path / "training")

    kept = stamps(tmp_path / "testing")
    write_files(tmp_path / "photos/training", {"a new class/1.jpg": jpeg(50)})
    jobs = run().jobs
    assert "train" in jobs and not any(job.startswith("testing") for job in jobs)
    assert (tmp_path / "accuracy.txt").read_text().startswith("trained on 13, ")
    assert feedrate.open(tmp_path / "training/results/data/tar").classes[3] == "a new class"
    assert kept == stamps(tmp_path / "testing") and "Nothing to be done" in run().text
    assert {"testing_scan", "testing_verify", "train"} <= run("-n", "-R", "testing_scan").jobs
    assert run("-n", "-f", "accuracy.txt").jobs == {"train"}


def test_the_example_runs_on_slurm(tmp_path):
    if command(ROOT / "scripts/with-slurm", "--installed", cwd=tmp_path).code:
        pytest.skip("no SLURM, or no root: run scripts/with-slurm --install")
    with_photos(tmp_path)
    run = f"'{BIN}/snakemake' --profile '{ROOT}/profiles/slurm' --retries=0"
    run += " --slurm-init-seconds-before-status-checks=1 --seconds-between-status-checks=1"
    run += " --default-resources slurm_account=feedrate slurm_partition=main"
    grow = "cp accuracy.txt first.txt && cp photos/testing/*/0001.jpg photos/training/class0/x.jpg"
    script = f"{run} && {grow} && {run}"
    text = command(ROOT / "scripts/with-slurm", "sh", "-c", script, cwd=tmp_path, check=True).text
    assert (tmp_path / "first.txt").read_text().startswith("trained on 12, ")
    assert (tmp_path / "accuracy.txt").read_text().startswith("trained on 13, ")
    assert text.count("rule_testing_list_source") == 1 and text.count("rule_train/") == 2


OUTER = """
module data:
    snakefile: {snakefile!r}
    config: config

use rule * from data as data_*

rule use:
    input: config["wanted"]
    output: "used"
    shell: "touch {{output}}"

rule unrelated:
    output: "other"
    shell: "touch {{output}}"
"""


def test_a_module_may_share_its_config_and_never_leaves_a_rule_with_stale_data(tmp_path, source):
    def run(target, *config, wanted="results/data/tar/dataset.json"):
        config = ["source=source", "formats=tar", f"wanted={wanted}", *config]
        return snakemake(tmp_path, target, "--snakefile", "outer", config=config, check=False)

    class_folders(source, 6)
    (tmp_path / "outer").write_text(OUTER.format(snakefile=str(ROOT / "Snakefile")))
    assert not run("unrelated").code and not (tmp_path / "results").exists()
    assert 'Did you mean "limit"' in run("use", "limt=3").text
    assert (
        "needs zarr in the config key formats"
        in run("use", wanted="results/data/zarr/dataset.json").text
    )
    refused = run("use", "formats=memmap", wanted=tmp_path / "results/data/memmap/dataset.json")
    assert refused.code and 'memmap" was not written: a memory map holds only' in refused.text
    assert not (tmp_path / "used").exists()


def test_files_are_targets_by_any_path_and_snakemakes_options_know_them(tmp_path, source):
    class_folders(source, 24)
    results, settings = tmp_path / "results", ["source=source", *BRIEF, "formats=tar,zarr"]
    assert snakemake(tmp_path, "results/samples.parquet", config=settings).jobs == {"scan"}
    snakemake(tmp_path, "./results/data/zarr/dataset.json")
    assert [path.name for path in results.glob("data/*")] == ["zarr"]
    assert "Nothing to be done" in snakemake(tmp_path, results / "data/zarr/dataset.json").text
    assert "bench_zarr" in snakemake(tmp_path, "results/benchmarks/zarr/trials.csv").jobs
    assert {"bench_tar", "final"} <= snakemake(tmp_path, "results/report.html").jobs
    assert "Nothing to be done" in snakemake(tmp_path).text
    assert snakemake(tmp_path, "-f", "results/report.html").jobs == {"report"}
    assert "bench_tar" in snakemake(tmp_path, "-nR", "results/benchmarks/tar/trials.csv").jobs

    added = write_files(source, {"class0/new.jpg": jpeg(60)})
    for name in ("samples.parquet", "data/tar/dataset.json", "summary.csv", "report.html"):
        assert "scan" in snakemake(tmp_path, "-n", f"results/{name}").jobs
    snakemake(tmp_path, "results/report.html")
    assert feedrate.open(results / "data/tar")[24]["name"] in added

    before = snapshot(results)
    listed = snakemake(tmp_path, "--summary").text
    for name in ("data/tar/dataset.json", "benchmarks/tar/trials.csv", "summary.csv"):
        assert f"{results}/{name}\t" in listed
    assert "marks none of feedrate's steps as done" in snakemake(tmp_path, "--touch").text
    assert snapshot(results) == before
    assert "the shards are no rule's outputs" in snakemake(tmp_path, "--delete-all-output").text
    assert not [
        *results.glob("*.*l"),
        *results.glob("*/*/dataset.json"),
        *results.glob("*/*/trials.csv"),
    ]
    snakemake(tmp_path, "convert")
    assert len(feedrate.open(results / "data/tar")) == 25


def test_a_small_change_reads_only_its_files_and_repeats_no_trial(tmp_path, source):
    def trials():
        return {path: path.read_bytes() for path in tmp_path.glob("results/benchmarks/*/*.csv")}

    class_folders(source, 40)
    snakemake(tmp_path, config=["source=source", *BRIEF, "formats=tar,zarr", "diagnose=true"])
    before = trials()
    write_files(source, {"class1/new.jpg": jpeg(77)})
    (tmp_path / "watch").mkdir()
    (tmp_path / "watch/sitecustomize.py").write_text(WATCH)
    snakemake(tmp_path, "scan", env={"PYTHONPATH": f"{tmp_path}/watch"})
    assert (tmp_path / "checked").read_text().split() == [f"{source}/class1/new.jpg"]
    assert "only 2.5% of the records have changed" in snakemake(tmp_path).text
    assert trials() == before and "41 images" in (tmp_path / "results/report.html").read_text()

    about = json.loads((tmp_path / "results/data/tar/dataset.json").read_text())
    assert about["provenance"]["source"]["kind"] == "folder" and str(tmp_path) not in str(about)
    write_files(source, {f"class1/more{n}.jpg": jpeg(80 + n) for n in range(4)})
    snakemake(tmp_path)
    assert all(now != before[path] for path, now in trials().items() if path.parent.name != "final")


WATCH = """
import sys
def note(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".jpg"):
        frame = sys._getframe()
        while frame and not frame.f_code.co_filename.endswith("check_payloads.py"):
            frame = frame.f_back
        if frame:
            print(arguments[0], file=open("checked", "a"))
sys.addaudithook(note)
"""
