"""A trial that other programs disturbed is repeated, as far as patience goes."""

import pytest

from feedrate.bench.isolation import Outcome
from feedrate.bench.timing.disturbance import Steadier


@pytest.mark.parametrize(
    ("patience", "cache", "loads", "kept"),
    [
        ("0.2", "warm", [0.02], {"other_load": 0.02}),
        ("0.2", "warm", [0.5, 0.02], {"other_load": 0.02, "repeats": 1}),
        ("0.2", "cold", [0.25], {"other_load": 0.25}),  # the kernel's threads
        ("0.2", "unknown", [0.5], {"other_load": 0.5}),  # a server on this machine
        ("0.01", "warm", [0.5, 0.6], {"other_load": 0.6, "repeats": 1}),
        ("0", "warm", [0.5], {"other_load": 0.5}),
    ],
)
def test_a_disturbed_trial_is_repeated(monkeypatch, patience, cache, loads, kept):
    monkeypatch.setenv("FEEDRATE_PATIENCE", patience)
    outcomes = (Outcome("ok", value={"other_load": load}) for load in loads)
    assert Steadier(1).run(outcomes.__next__, cache, referenced=False).value == kept
