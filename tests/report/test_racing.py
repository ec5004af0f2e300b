"""A final that stops when it can must keep its error rates."""

from collections import Counter

import numpy as np
import pytest

import made_up
from feedrate.bench.cells import PRESETS
from feedrate.report.statistics.drift import level
from feedrate.report.statistics.racing import gain_is_open, undecided, worth_a_round
from feedrate.report.statistics.ties import places

ROWS = {
    name: made_up.trials(name, "feedrate", 1)[1] | {"stage": "final"}
    for name in ("files", "tar", "zarr")
}


def final(rate_of, names=(*ROWS,), **given):
    """The places, and each cell's rounds."""
    trials, preset = [], PRESETS["standard"]
    for number in range(preset.most_final_rounds):
        due = undecided(trials, **given) if number >= preset.final_rounds else None
        if due == set():
            break
        running = (name for name in names if not due or ROWS[name]["cell"] in due)
        trials += (ROWS[name] | {"samples_per_s": rate_of(name)} for name in running)
    found = places({cell.split(".")[1]: own for (cell, _), own in level(trials).items()})
    return found, Counter(trial["format"] for trial in trials)


@pytest.mark.parametrize("noise", [0.02, 0.05])
def test_equals_tie_in_19_of_20_finals_and_a_tenth_more_work_loses_in_18(noise):
    random, truths = np.random.default_rng(0), {"files": 1.1, "tar": 1.1, "zarr": 1}
    runs = [final(lambda n: truths[n] * np.exp(random.normal(0, noise)))[0] for _ in range(150)]
    assert np.mean([run["files"] == run["tar"] for run in runs]) >= 0.95
    assert np.mean([run["zarr"] > run["files"] for run in runs]) >= 0.9


def test_a_quiet_machine_needs_few_rounds():
    random, truths = np.random.default_rng(0), {"files": 1, "tar": 1.02, "zarr": 0.7}
    _, rounds = final(lambda name: truths[name] * np.exp(random.normal(0, 0.01)))
    assert rounds == dict.fromkeys(ROWS, 3)


@pytest.mark.parametrize(("reading", "rounds"), [(2000, 3), (50_000, 8)])
def test_a_lead_that_reading_cannot_explain_is_measured_again(reading, rounds):
    given = {"reading": {ROWS["files"]["cell"]: reading}}
    assert final({"files": 1000, "tar": 1350}.get, ("files", "tar"), **given)[1]["tar"] == rounds


def test_a_gain_is_measured_until_it_is_sure_or_small():
    def is_open(changed, usual):
        return gain_is_open(
            *([ROWS["tar"] | {"samples_per_s": rate} for rate in own] for own in (changed, usual))
        )

    assert is_open([3000], [1000]) and is_open([900, 2500], [300, 800])
    assert not is_open([3000, 3050], [1000, 1010]) and not is_open([1020], [1000])


@pytest.mark.parametrize(
    ("projected", "rates", "goes_on"),
    [(True, [900, 1800, 1300], True), (True, [990, 1000, 1010], False), (False, [9, 18], False)],
)
def test_a_projected_rate_is_measured_until_it_is_precise(projected, rates, goes_on):
    row = ROWS["tar"] | {"stage": "round", "projected": projected}
    assert bool(worth_a_round([row | {"samples_per_s": rate} for rate in rates])) == goes_on
