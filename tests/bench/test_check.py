"""The delivery check catches each kind of faulty loader, and says what it did."""

import re
import time
from random import Random

import psutil
import pytest

from feedrate.bench import entry
from feedrate.bench.check import shuffling
from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import TrialConfig


def check(folder, fault, workload="raw", timeout=60, **settings):
    subject = TrialConfig(folder, "planted", workload, 16, 0, 2, {"fault": fault, **settings})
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
        ("views", "raw", "wrong", 'an unread view of ".*tar"'),
        ("no decoding", "train", "wrong", "the pixels differ"),
        ("blue for red", "eval", "wrong", "the pixels differ"),
        ("endless", "raw", "wrong", "came again"),
        ("crash", "raw", "failed", "SIGSEGV"),
        ("killed", "raw", "failed", "SIGKILL, perhaps for lack of memory"),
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


def test_a_row_says_when_the_data_is_too_small_to_keep_the_workers_busy(hundred_and_three):
    settings = {"workers": 2, "prefetch": 2}
    subject = TrialConfig(hundred_and_three[0]["files"], "torch", "raw", 128, 0, 2, settings)
    note = isolated(entry.check, subject, timeout=60).value["note"]
    assert note == "an epoch has work for only 1 of its 2 workers"


def test_shuffle_quality_is_one_for_a_permutation_and_nought_for_the_same_batches():
    sizes, order = [[50] * 20] * 2, [*range(1000)]
    one, other = (Random(seed).sample(order, 1000) for seed in (1, 2))
    assert shuffling.quality([one, other], sizes) == pytest.approx(1, abs=0.01)
    assert shuffling.quality([one, one[::-1]], sizes) == 0
    # Each batch is cut in two: 2 * 25 * 24 of its 50 * 49 ordered pairs stay, and 49 / 999 would.
    assert shuffling.quality([order, order[25:] + order[:25]], sizes) == pytest.approx(
        (1 - 24 / 49) / (1 - 49 / 999)
    )
    assert shuffling.quality([one, other], [[1000]] * 2) is None
    assert shuffling.quality([[7] * 1000] * 2, sizes) is None
