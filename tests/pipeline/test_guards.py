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
    for number in (1, 2, 5, 9):
        shutil.move(source / f"class{number}", tmp_path)
    result = snakemake(tmp_path, "convert_tar", "convert_recordio", check=False)
    assert snapshot(data) == before
    assert 'lost the classes "class1", "class2", "class5", "class9"' in the_error(result)
    assert '1 was "class1", and would be "class3"' in the_error(result)

    snakemake(tmp_path, "convert_tar", config=["overwrite=true"])
    write_files(source, ["last/a.jpg"])  # which moves no other class
    snakemake(tmp_path, "convert_tar")
    labels = [label for _, (_, label) in sorted(contents(data / "tar").items())]
    assert labels == [*range(7)]


@pytest.mark.slow
def test_a_class_that_sorts_first_shifts_no_label_of_a_table(tmp_path, source):
    write_files(source, ["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
    rows = "file,label\na.jpg,cat\nb.jpg,dog\nc.jpg,dog\n"
    (source / "labels.csv").write_text(rows + "d.jpg,cat\n")
    snakemake(tmp_path, "convert_tar", config=["source=source/labels.csv"])
    before = snapshot(tmp_path / "results/data")
    (source / "labels.csv").write_text(rows + "d.jpg,ant\n")
    result = snakemake(tmp_path, "convert_tar", check=False)
    assert snapshot(tmp_path / "results/data") == before
    assert '0 was "cat", and would be "ant"' in the_error(result)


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
