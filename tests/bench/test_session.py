"""What a timed job measures, in what order, and what it keeps."""

from collections import Counter
from itertools import cycle

import numpy as np
import pytest
from PIL import Image

from feedrate.bench import cells
from feedrate.bench.cells import Preset
from feedrate.bench.isolation import Outcome
from feedrate.bench.plan import BenchOptions, main_cells
from feedrate.bench.runner import Runner
from feedrate.bench.scratch_copy import NO_ROOM
from feedrate.bench.session import Session
from feedrate.bench.timing import select_settings
from feedrate.bench.trial_config import SearchSpace
from feedrate.bench.trials import COLUMNS, TrialLog, read_trials
from feedrate.report.statistics.racing import undecided, worth_a_round
from feedrate.report.summary import summarise
from making import convert, encoded, table_of

COPY = ("local", "tar", "default")


@pytest.fixture(autouse=True)
def short_presets(monkeypatch):
    monkeypatch.setitem(cells.PRESETS, "quick", Preset(1, 1, 0, 0, 0, 0.02, tuning_s=0))
    monkeypatch.setitem(cells.PRESETS, "standard", Preset(2, 2, 1, 3, 6, 0.02, tuning_s=0.01))


def runner(folder, tmp_path, loaders, workload="train", preset="quick", **more):
    options = BenchOptions(loaders, [workload], preset, 16, **more)
    return Runner(TrialLog(tmp_path / "trials.csv", "conditions"), {COPY: folder}, options, 60)


def measure(folder, tmp_path, *arguments, **options):
    Session(runner(folder, tmp_path, *arguments, **options)).measure(
        {COPY: "original"}, worth_a_round
    )
    return read_trials(tmp_path / "trials.csv")


def test_a_cell_is_checked_before_it_is_timed_and_only_failures_run_again(
    hundred_and_three, tmp_path
):
    job = (hundred_and_three[0]["tar"], tmp_path, ["feedrate", "no_such_loader"])
    first = measure(*job)
    assert [(row["loader"], row["stage"], row["status"]) for row in first] == [
        ("no_such_loader", "check", "failed"),
        ("feedrate", "check", "ok"),
        ("feedrate", "round", "ok"),
    ]
    timed = first[2]
    assert timed["samples"] % 103 == 0 and timed["resident"] >= 0.95
    assert timed["peak_memory_bytes"] > 16 * 224 * 224 * 3 and timed["reference_per_s"] > 0
    second = measure(*job)
    assert second[:2] == [first[1], timed] and second[2]["loader"] == "no_such_loader"
    assert TrialLog(tmp_path / "trials.csv", "other conditions").rows == []


def test_a_loader_that_keeps_its_batches_together_is_ranked_apart(hundred_and_three, tmp_path):
    trials = measure(hundred_and_three[0]["tar"], tmp_path, ["planted"], preset="standard")
    tuned, defaults = summarise(trials, {})
    assert tuned["shuffle_quality"] > 0.9 and tuned["decides"]
    assert defaults["reason"] == "its shuffle quality is 0.00, under 0.6"
    assert defaults["ranking"].endswith("untuned.weak-shuffle")


def test_the_search_does_not_trade_the_shuffle_for_speed(hundred_and_three, tmp_path):
    job = runner(hundred_and_three[0]["tar"], tmp_path, ["planted"], preset="standard")
    job.trial = lambda cell, stage, settings: (
        dict.fromkeys(COLUMNS, 1) | {"samples_per_s": 9 if settings["fault"] else 1}
    )
    (cell,) = main_cells(job.options, COPY, "original")
    space = SearchSpace({"fault": [None, "same batches"]}, {}, 10, {})
    candidates = select_settings.search(job, cell, space, {})
    assert select_settings.first_to_pass(job, cell, candidates)[0] == {"fault": None}


def test_defaults_stand_beside_settings_that_are_measured_afresh(hundred_and_three, tmp_path):
    trials = measure(hundred_and_three[0]["tar"], tmp_path, ["torch"], preset="standard")
    stages = [row["stage"] for row in trials if row["tuned"]]
    assert stages[:3] == ["tuning"] * 3 and stages[-3:] == ["check", "round", "round"]
    _, defaults = summarise(trials, {})
    assert defaults["settings"] == {
        "library": "webdataset",
        "workers": 0,
        "scaled_decoding": False,
        "shuffle_buffer": 10,
    }


def test_a_sweep_changes_one_setting_at_a_time(hundred_and_three, tmp_path):
    sweep = {"batch_size": [50], "workers": [0, 1], "prefetch": [3], "epochs": [3]}
    trials = measure(hundred_and_three[0]["tar"], tmp_path, ["feedrate"], sweep=sweep)
    rows = {row["sweep"]: row for row in trials}
    usual = rows[""]["settings"]
    assert rows["workers=0"]["status"] == "unsupported"
    assert rows["workers=1"]["settings"] == usual | {"threads": 1}
    assert rows["prefetch=3"]["settings"] == usual | {"prefetch": 3}
    assert (rows["batch_size=50"]["batch_size"], rows["epochs=3"]["samples"]) == (50, 309)
    assert len({row["ranking"] for row in summarise(trials, {})}) == 6


def scripted(tmp_path, **rates):
    """A job whose loaders give these rates, over and over; and its cells."""
    job = runner(tmp_path, tmp_path, [*rates], preset="standard")
    rates = {name: cycle(own) for name, own in rates.items()}

    def trial(cell, stage, settings):
        values = {"samples_per_s": next(rates[cell.loader]), "reference_per_s": 1}
        return job.log.add(cell, stage, settings, Outcome("ok", value=values))

    job.trial = trial
    return job, {cell: {} for cell in main_cells(job.options, COPY, "original")}


def test_rounds_take_turns_and_a_cell_that_cannot_win_gets_no_more(tmp_path):
    job, entered = scripted(tmp_path, a=[100, 104], b=[98, 92], c=[70], d=[50])
    rounds = (dict.fromkeys(entered, count) for count in (1, 3))
    Session(job).race(entered, "round", *rounds, worth_a_round)
    assert "".join(row["loader"] for row in job.log.rows) == "abcd" + "cba" + "ba"


def test_the_final_goes_on_for_cells_that_differ_but_are_not_told_apart(tmp_path):
    job, entered = scripted(tmp_path, a=[100, 110, 90], b=[90, 100, 80], c=[20])
    Session(job).final(entered, undecided)
    assert Counter(row["loader"] for row in job.log.rows) == {"a": 6, "b": 6, "c": 3}


def test_scaled_decoding_is_turned_off_for_pictures_that_it_would_change(out, tmp_path):
    squares = np.random.default_rng(0).integers(0, 2, (300, 300), dtype=np.uint8) * 255
    fine = Image.fromarray(squares).resize((520, 520), Image.Resampling.NEAREST)
    folder = convert(table_of(out, [encoded(fine, quality=95)]), "tar", out)
    timed = measure(folder, tmp_path, ["feedrate"], "eval")[-1]
    assert (timed["status"], timed["settings"]["scaled_decoding"]) == ("ok", False)


def test_a_copy_that_no_longer_fits_loses_its_unfinished_rows_and_is_tried_again(
    hundred_and_three, tmp_path
):
    log = TrialLog(tmp_path / "trials.csv", "conditions")
    runner = Runner(
        log,
        {COPY: hundred_and_three[0]["tar"]},
        BenchOptions(["feedrate"], ["raw"], "quick", 16),
        60,
    )
    log.add(next(main_cells(runner.options, COPY, "original")), "check", {}, Outcome("ok"))
    Session(runner).refuse(COPY, "original", f"it has 1 KB free, {NO_ROOM} 1 MB")
    assert {row["status"] for row in log.rows} == {"unsupported"}
    Session(runner)
    assert not log.rows
