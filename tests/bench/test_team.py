"""Checks and trials on real ranks, which torchrun starts."""

import os
from contextlib import closing

import psutil
import pytest

from feedrate.bench.cells import Cell
from feedrate.bench.plan import BenchOptions
from feedrate.bench.runner import Runner
from feedrate.bench.timing.trial import combine
from feedrate.bench.trials import TrialLog
from making import ROOT

COPY = ("local", "tar", "default")


def cell(loader):
    work = {"workload": "raw", "batch_size": 16, "tuned": False, "world_size": 2}
    return Cell(storage="local", format="tar", loader=loader, **work)


@pytest.mark.slow
def test_ranks_are_counted_together_and_one_that_fails_is_named(
    hundred_and_three, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}/workflow{os.pathsep}{ROOT}/tests/support")
    log, options = (
        TrialLog(tmp_path / "trials.csv", ""),
        BenchOptions(["planted"], ["raw"], "quick", 16),
    )
    with closing(Runner(log, {COPY: hundred_and_three[0]["tar"]}, options, 60)) as runner:

        def reason(fault):
            row = runner.trial(cell("planted"), "round", {"fault": fault})
            return f"{row['status']}: {row['reason']}"

        assert reason("rank 1 raises") == "failed: rank 1: RuntimeError: planted"
        assert reason("rank 1 is killed").startswith(
            "failed: rank 1: the process was ended by SIGKILL"
        )
        twice = runner.check(cell("planted"), {"fault": "every rank is rank 0"})
        assert twice.status == "wrong" and "did not come" in twice.reason

        ours = psutil.Process().children(recursive=True)
        next(p for p in ours if p.cmdline()[-2:] == ["-m", "feedrate.bench.ranks"]).kill()
        assert reason(None).endswith("its process ended")

        # Four steps of 16 on both ranks would take 128 samples, and there are 103.
        assert runner.check(cell("feedrate"), {}).value["padding"] == 25
        row = runner.trial(cell("feedrate"), "round", {})
        assert row["samples_per_s"] >= 2 * row["slowest_rank_per_s"] > 0 < row["alone_per_s"]


@pytest.mark.parametrize(("whole_epochs", "total"), [(True, 50), (False, 125)])
def test_an_epoch_ends_with_its_slowest_rank_and_steady_rates_add_up(whole_epochs, total):
    def rank(seconds):
        rate = {"samples_per_s": 100 / seconds, "mb_per_s": 200 / seconds}
        rate |= {"later_epoch_s": seconds, "later_epoch_per_s": 100 / seconds}
        return {"samples": 100, "seconds": seconds, "note": "", "doubt": "", **rate}

    found = combine([rank(1), rank(4)], whole_epochs)
    assert (found["samples_per_s"], found["mb_per_s"]) == (total, 2 * total)
    assert (found["slowest_rank_per_s"], found["later_epoch_per_s"]) == (25, 50)


def test_a_later_epochs_rate_does_not_count_the_samples_of_the_epochs_before_it():
    three_epochs = {"samples": 300, "seconds": 3, "samples_per_s": 100, "mb_per_s": 1}
    rank = three_epochs | {"later_epoch_s": 0.5, "later_epoch_per_s": 200, "note": "", "doubt": ""}
    assert combine([rank, rank], whole_epochs=True)["later_epoch_per_s"] == 400
