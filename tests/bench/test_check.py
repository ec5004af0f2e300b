"""The delivery check catches each kind of faulty loader, and says what it did."""

import re
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from feedrate.bench import entry
from feedrate.bench.cells import Cell
from feedrate.bench.isolation import isolated
from feedrate.bench.session import Session
from feedrate.bench.subject import Subject
from feedrate.bench.trials import TrialLog, read_trials
from making import convert, encoded, table_of


def check(folder, fault, workload="raw", timeout=60, **settings):
    subject = Subject(folder, "planted", workload, 16, 0, 2, {"fault": fault, **settings})
    return isolated(entry.check, subject, timeout=timeout)


@pytest.mark.parametrize(
    ("fault", "workload", "status", "reason"),
    [
        (None, "raw", "ok", "^$"),
        (None, "train", "ok", "^$"),
        (None, "eval", "ok", "^$"),
        ("drop", "raw", "wrong", r'epoch 1 gave 102 samples for 103: "class.*jpg" did not come'),
        ("drop later", "train", "wrong", "epoch 2 gave 102"),
        ("repeat", "raw", "wrong", r'104 samples for 103: "class.*jpg" came again'),
        ("labels", "raw", "wrong", "had the wrong label"),
        ("bytes", "raw", "wrong", "1 had bytes that are not in the dataset"),
        ("same order", "raw", "wrong", "epoch 2 was not shuffled"),
        ("reuse", "train", "wrong", "changed while the consumer still held it"),
        ("no decoding", "train", "wrong", "the pixels differ"),
        ("blue for red", "eval", "wrong", "the pixels differ"),
        ("endless", "raw", "wrong", "came again"),
        ("crash", "raw", "failed", "SIGSEGV"),
        ("raise", "raw", "failed", "RuntimeError: planted"),
        ("unsupported", "raw", "unsupported", "planted"),
    ],
)
def test_a_planted_fault_is_caught_and_named(hundred_and_three, fault, workload, status, reason):
    outcome = check(hundred_and_three[0]["tar"], fault, workload)
    assert outcome.status == status and re.search(reason, outcome.reason), outcome


def test_a_hang_times_out_and_its_whole_tree_ends(hundred_and_three, tmp_path):
    outcome = check(hundred_and_three[0]["tar"], "hang", timeout=4, detail=str(tmp_path / "pid"))
    assert (outcome.status, outcome.reason) == ("timeout", "no batch came for 4 s")
    pid, deadline = int((tmp_path / "pid").read_text()), time.monotonic() + 30
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def session(folder, tmp_path, preset="quick"):
    log = TrialLog(tmp_path / "trials.csv", "conditions")
    return Session(log, {("local", "tar"): folder}, preset, 0, 60)


def cell(loader, workload="raw"):
    work = {"loader": loader, "workload": workload, "batch_size": 16}
    return Cell(storage="local", format="tar", tuned=False, **work)


def test_a_cell_is_checked_before_it_is_timed_and_only_failures_run_again(
    hundred_and_three, tmp_path
):
    folder, cells = hundred_and_three[0]["tar"], [cell("feedrate"), cell("no_such_loader")]
    session(folder, tmp_path).measure(cells)
    first = read_trials(tmp_path / "trials.csv")
    assert [(row["loader"], row["stage"], row["status"]) for row in first] == [
        ("feedrate", "check", "ok"),
        ("no_such_loader", "check", "failed"),
        ("feedrate", "round", "ok"),
    ]
    assert first[2]["samples"] % 103 == 0 and first[2]["resident"] >= 0.95
    session(folder, tmp_path).measure(cells)
    assert read_trials(tmp_path / "trials.csv")[:2] == [first[0], first[2]]
    assert read_trials(tmp_path / "trials.csv")[2]["loader"] == "no_such_loader"
    assert TrialLog(tmp_path / "trials.csv", "other conditions").rows == []


def test_a_row_says_when_the_data_is_too_small_to_keep_the_workers_busy(hundred_and_three):
    settings = {"workers": 2, "prefetch": 2}
    subject = Subject(hundred_and_three[0]["files"], "torch", "raw", 128, 0, 2, settings)
    note = isolated(entry.check, subject, timeout=60).value["note"]
    assert note == "an epoch has work for only 1 of its 2 workers"


def test_scaled_decoding_is_turned_off_for_pictures_that_it_would_change(out, tmp_path):
    squares = np.random.default_rng(0).integers(0, 2, (300, 300), dtype=np.uint8) * 255
    fine = Image.fromarray(squares).resize((520, 520), Image.Resampling.NEAREST)
    folder = convert(table_of(out, [encoded(fine, quality=95)]), "tar", out)
    assert session(folder, tmp_path).settle(cell("feedrate", "eval"))["scaled_decoding"] is False
