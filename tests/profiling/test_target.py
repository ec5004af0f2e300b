import csv
import json
import re
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import contents
import making
from feedrate import config
from feedrate.bench.cells import Cell
from feedrate.bench.profile.profiler import NAMES, Folder, Profiler
from feedrate.errors import FeedrateError
from feedrate.report.cell_lookup import find_cell
from running import snakemake, stamps


@pytest.mark.slow
def test_the_target_profiles_both_tar_libraries_and_changes_no_result(source, out, tmp_path):
    making.class_folders(source, 24)
    run = [f"source={source}", f"outdir={out}", "preset=quick", "formats=tar", "loaders=torch"]
    snakemake(tmp_path, config=[*run, "workloads=train", "diagnose=false"])
    before = stamps(out)
    asked = [f"outdir={out}", "profile={packages: [webdataset, wids]}"]
    done = snakemake(tmp_path, "profile", config=asked)

    (folder,) = (out / "profile").iterdir()
    changed = {path for path, stamp in stamps(out).items() if before.get(path) != stamp}
    assert {p for p in changed if ".feedrate" not in p.parts} == {*folder.iterdir()}
    assert done.jobs == {"profile"}
    text = (folder / "lines.txt").read_text()
    assert "wids.wids_mmtar: " in text and "webdataset.tariterators: " in text
    last = done.text.rpartition("Profile of tar + torch")[2]
    assert "library=webdataset" in last
    for row in csv.DictReader((folder / "stages.csv").read_text().splitlines()):
        assert re.search(rf"^  {row['stage']} .*%", last, re.MULTILINE)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    batch = next(event for event in events if event["name"] == "next batch")
    decoding = [event for event in events if event["name"] == "decode"]
    assert batch["pid"] not in {event["pid"] for event in decoding}
    assert min(abs(event["ts"] - batch["ts"]) for event in decoding) < 60e6  # on one clock
    if "may not read" in last:
        pytest.skip("py-spy may not attach here")
    assert last.split()[-4:] == [str(folder / name) for name in NAMES]
    frames = " ".join(ElementTree.parse(folder / "flame.svg").getroot().itertext())
    assert re.search(r"worker \d+", frames) and "PillowPictures.decode" in frames


UNTRACEABLE = """
import ctypes

ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable, so tracing it takes SYS_PTRACE
ctypes.CDLL(None).prctl(24, 19, 0, 0, 0)  # which the programs that it starts then lack

def run(sample):
    return {"n": 1}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it uses prctl")
def test_where_py_spy_may_not_attach_the_rest_is_written(stored, tmp_path):
    (tmp_path / "locked.py").write_text(UNTRACEABLE)
    function = f"{tmp_path}/locked.py:run"
    subject = contents.subject(stored("arrays", "tar"), "feedrate", "train", function=function)
    found = Profiler(0.01, 120).profile(replace(subject, cache="unknown"), [])
    assert {*NAMES} - {*found.texts} == {"flame.svg"}
    assert "There is no flame.svg" in found.notes[0] and "SYS_PTRACE" in found.notes[0]
    assert "feedrate.loader.passes: Pass._read" in found.texts["lines.txt"]
    assert "locked: run" in found.texts["lines.txt"]


def test_only_our_own_files_are_replaced(tmp_path):
    folder = Folder(tmp_path / "profile/cell", tmp_path / "ledger")
    folder.replace({"flame.svg": "old", "lines.txt": "old"})
    (folder.path / "notes.txt").write_text("mine")
    folder.replace({"lines.txt": "new"})
    assert making.snapshot(folder.path) == {"lines.txt": b"new", "notes.txt": b"mine"}
    for name in ("flame.svg", "lines.txt"):
        (folder.path / name).write_text("mine")
        with pytest.raises(FeedrateError, match=f"{name}.* is not as feedrate wrote it"):
            folder.replace({"stages.csv": "new"})
        assert (folder.path / name).read_text() == "mine"
        (folder.path / name).unlink()


def row(format, loader, rate, workload="train", status="ok"):
    cell = Cell(
        storage="a", format=format, loader=loader, workload=workload, batch_size=8, tuned=True
    )
    found = {"status": status, "reason": "why", "samples_per_s": rate}
    return cell.columns() | found | {"decides": workload == "train"}


SUMMARY = [
    row("zarr", "feedrate", 8),
    row("tar", "feedrate", 9),
    row("tar", "torch", 5),
    row("tar", "torch", 50, "raw"),
    row("zarr", "torch", 4),
    row("zarr", "dali", None, status="unsupported"),
]


def chosen(value):
    wanted = config.parse({"profile": value}).profile.wanted
    return SUMMARY.index(find_cell(SUMMARY, SUMMARY[0]["cell"], wanted))


@pytest.mark.parametrize(
    ("value", "place"),
    [
        (None, 0),
        ("tar", 1),
        ("Torch, tar", 2),
        ("tar+raw", 3),
        (SUMMARY[3]["cell"], 3),
        ({"packages": "PIL"}, 0),
        ({"packages": ["wids.wids_mmtar"]}, 2),
        ({"cell": "tar", "packages": "wids"}, 2),
        ({"cell": "raw", "packages": "webdataset"}, 3),
        ({"cell": "zarr+feedrate", "packages": "zarr"}, 0),
    ],
)
def test_the_key_chooses_a_cell(value, place):
    assert chosen(value) == place


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        ("tar+troch", 'Did you mean "torch"'),
        ("tar+dali", "no cell matches"),
        ("dali", "did not run: unsupported: why"),
        ({"package": "wids"}, 'Did you mean "packages"'),
        ({"packages": "a-b"}, "not a name that Python can import"),
    ],
)
def test_a_wrong_choice_gets_one_line(value, complaint):
    with pytest.raises(FeedrateError, match=complaint) as caught:
        chosen(value)
    assert "\n" not in str(caught.value)
