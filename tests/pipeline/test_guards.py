"""What a run must not replace, keep, claim or repeat."""

import fcntl
import os
import shutil

import pytest

import feedrate
from feedrate.pipeline.outdir import Outdir
from making import class_folders, contents, jpeg, snapshot, write_files
from running import SNAKEMAKE, snakemake


def the_error(result):
    """Of a job. It is the last line, said once, with none of Snakemake's own around it."""
    last = result.text.splitlines()[-1]
    assert result.code and result.text.count(last) == 1, result.text
    assert not any(word in result.text for word in ("CalledProcessError", "WorkflowError", '{"'))
    return last


def write_code(folder, **modules):
    write_files(folder, {f"{name}.py": text.encode() for name, text in modules.items()})


@pytest.mark.slow
def test_a_slow_run_stops_at_a_storage_that_another_has_filled_meanwhile(tmp_path, source):
    files, shared = class_folders(source, 3), tmp_path / "shared"
    a = ["source=source", "storage=shared", "formats=tar"]
    run_a = [*SNAKEMAKE, "convert", "--config", *a, "outdir=a"]
    scan = f"subprocess.run({run_a}, check=True); return [{{'image': b'other'}}]"
    write_code(tmp_path, slow=f"import subprocess\ndef load(): {scan}")
    b = ["source=slow:load", "storage=shared", "formats=tar,recordio", "outdir=b"]
    result = snakemake(tmp_path, "convert", config=b, check=False)
    assert {name: image for name, (image, _) in contents(shared / "tar").items()} == files
    assert 'tar" holds a finished dataset from another outdir' in the_error(result)
    assert os.listdir(shared) == ["tar"]

    (tmp_path / "a").rename(tmp_path / "moved")
    (source / "class0/new.jpg").write_bytes(jpeg(9))
    snakemake(tmp_path, "convert", config=["outdir=moved"])
    assert len(feedrate.open(shared / "tar")) == 4


@pytest.mark.slow
def test_labels_change_only_with_overwrite(tmp_path, source):
    class_folders(source, 10, classes=10)
    data = tmp_path / "results/data"
    snakemake(tmp_path, "convert_tar", config=["source=source"])
    before = snapshot(data)
    (source / "class1").rename(source / "renamed")
    result = snakemake(tmp_path, "convert_tar", "convert_recordio", check=False)
    assert snapshot(data) == before
    assert 'lost the classes "class1" and gained the classes "renamed"' in the_error(result)
    assert '1 was "class1", and would be "class2"' in the_error(result)

    def labels():
        return [label for _, (_, label) in sorted(contents(data / "tar").items())]

    snakemake(tmp_path, "convert_tar", config=["overwrite=true"])
    assert labels() == [*range(10)]
    for number in (2, 5):
        shutil.move(source / f"class{number}", tmp_path)
    snakemake(tmp_path, "convert_tar")
    write_files(source, ["a first one/a.jpg"])
    snakemake(tmp_path, "convert_tar")
    assert labels() == [10, 0, 2, 3, 5, 6, 7, 8, 9]


@pytest.mark.slow
def test_a_class_that_sorts_first_shifts_no_label_of_a_table(tmp_path, source):
    write_files(source, ["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    rows = "file,label\na.jpg,cat\nb.jpg,dog\nc.jpg,dog\n"
    (source / "labels.csv").write_text(rows + "d.jpg,cat\n")
    snakemake(tmp_path, "convert_tar", config=["source=source/labels.csv"])
    (source / "labels.csv").write_text(rows + "d.jpg,ant\n")
    snakemake(tmp_path, "convert_tar")
    dataset = feedrate.open(tmp_path / "results/data/tar")
    assert dataset.classes == ["cat", "dog", "ant"]
    assert [label for _, label in sorted((r["name"], r["label"]) for r in dataset)] == [0, 1, 1, 2]


@pytest.mark.slow
def test_an_edit_to_a_module_that_a_source_or_a_transform_imports_converts_again(tmp_path):
    write_code(
        tmp_path,
        data="import sys; sys.path.append('lib'); import hidden\n"
        "def load(): return [{'image': b'x', 'a': hidden.A}]",
        steps="def tag(record):\n    import helper\n    return record | {'b': helper.B}",
        helper="from deep import B",
        deep="B = 1",
        unused="",
        **{"lib/hidden": "A = 1"},
    )
    config = ["source={path: 'data:load', transforms: 'steps:tag'}"]
    snakemake(tmp_path, "convert_tar", config=config)
    write_code(tmp_path, unused="# edited")
    assert not snakemake(tmp_path, "convert_tar", "-n").jobs
    write_code(tmp_path, deep="B = 22")
    snakemake(tmp_path, "convert_tar")
    assert feedrate.open(tmp_path / "results/data/tar")[0]["b"] == 22
    write_code(tmp_path, **{"lib/hidden": "A = 22"})
    assert "list_source" in snakemake(tmp_path, "convert_tar", "-n").jobs


@pytest.mark.slow
def test_a_run_that_names_a_source_takes_nothing_from_the_last(tmp_path, source):
    class_folders(source, 47)
    file, tar = tmp_path / "mine.yaml", tmp_path / "results/data/tar"
    file.write_text("source: source\nlimit: 10\n")
    snakemake(tmp_path, "convert_tar", "--configfile", file)
    assert " limit=10 " in snakemake(tmp_path, "convert_tar", "-n").text
    file.write_text("source: source\n")
    refused = snakemake(tmp_path, "convert_tar", "--configfile", file, check=False)
    assert "made with limit=10, which this run does not give" in refused.complaint
    snakemake(tmp_path, "convert_tar", "--configfile", file, config=["overwrite=true"])
    assert len(feedrate.open(tar)) == 47


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "failed: ZeroDivisionError"),
        ("os._exit(137)", "list_source ended with no message"),
    ],
)
def test_an_error_inside_a_job_is_said_once(tmp_path, body, message):
    write_code(tmp_path, data=f"import os\ndef load(): {body}")
    assert message in the_error(
        snakemake(tmp_path, "scan", config=["source=data:load"], check=False)
    )


def test_an_outdir_on_cray_dvs_works_without_locks(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(524, "Unknown error 524")

    monkeypatch.setattr(fcntl, "flock", flock)
    os.close(Outdir(tmp_path).lock("run"))


@pytest.mark.slow
def test_labels_follow_the_live_version_and_outlast_its_manifest(tmp_path, source):
    def classes_after(*arguments):
        snakemake(tmp_path, *arguments, config=["source=source", "formats=tar"])
        return feedrate.open(tmp_path / "results/data/tar").classes

    write_files(source, ["b/1.jpg", "d/1.jpg"])
    classes_after("convert")
    write_files(source, ["c/1.jpg"])
    assert classes_after("index") == ["b", "d"]  # an update that is cut off before it is verified
    write_files(source, ["a/1.jpg"])
    assert classes_after("convert") == ["b", "d", "a", "c"]
    (tmp_path / "results/data/tar/dataset.json").unlink()
    assert classes_after("convert", "-R", "scan") == ["b", "d", "a", "c"]
