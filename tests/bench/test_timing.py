"""The arithmetic of trials and tuning, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from feedrate.bench.timing import trial, usage
from feedrate.bench.timing.select_settings import tune
from feedrate.bench.timing.steps import Start
from feedrate.errors import Wrong


class Paced:
    """100 samples/s, after a slow start in which its queue fills."""

    queue, own_batches = 4, 0

    def __init__(self, batches):
        self.batches, self.now, self.made = batches, 0.0, 0

    def __iter__(self):
        for _ in range(self.batches):
            self.now += 30 if not self.made else 0 if self.made <= self.queue else 0.1
            self.made += 1
            yield {"image": [memoryview(b"x")] * 10}


def task_of(batches, **settings):
    sizes = {"indices": range(10 * batches), "batches": batches, "batch_size": 10, "cores": 2}
    return SimpleNamespace(
        settings=settings, world_size=1, samples=SimpleNamespace(mean_bytes=1), **sizes
    )


def measure(feed, batches, **settings):
    return trial.steady(feed, task_of(batches, **settings), 0.5, clock=lambda: feed.now)


@pytest.mark.parametrize("batches", [6, 64, 819, 820, 100_000])
def test_neither_the_start_nor_a_full_queue_counts_towards_the_rate(batches):
    values = measure(Paced(batches), batches)
    assert values["samples_per_s"] == pytest.approx(100)
    assert values["first_batch_s"] == 30
    assert values["samples"] == (10 * batches if batches < 820 else 320)


def test_a_trial_holds_ten_times_its_shuffle_buffer():
    assert measure(Paced(100_000), 100_000, shuffle_buffer=500)["samples"] == 5000


@pytest.mark.parametrize("epochs", [1, 3])
def test_a_cold_clock_starts_before_the_build_and_no_further_epoch_begins(epochs):
    feed, start = Paced(20), Start(usage.snapshot(), time=-2.0)
    values = trial.from_start(feed, task_of(20), epochs, start, clock=lambda: feed.now)
    assert (values["samples"], feed.made) == (200 * epochs, 20 * epochs)
    assert values["seconds"] == pytest.approx(2 + 30 + 0.1 * (20 * epochs - 5))
    assert (values["first_batch_s"], values["wait_max_s"]) == (30, 32)


def test_a_sample_lost_while_timing_is_noticed():
    with pytest.raises(Wrong, match="50 samples for 60"):
        measure(Paced(5), 6)


def test_tuning_keeps_clear_gains_and_passes_over_noise_and_failures():
    def rate_of(settings):
        return {2: 100, 4: 150, 8: 0}[settings["workers"]] * {2: 1, 4: 1.03}[settings["prefetch"]]

    choices = {"workers": [2, 4, 8], "prefetch": [2, 4]}
    assert tune(choices, rate_of, budget_s=1, clock=lambda: 0) == {"workers": 4, "prefetch": 2}


def test_tuning_stops_at_its_budget():
    tried = []

    def rate_of(settings):
        tried.append(settings["n"])
        return 2.0 ** settings["n"]

    assert tune({"n": [0, 1, 2, 3, 4]}, rate_of, 3, clock=lambda: len(tried)) == {"n": 2}
    assert tune({"n": [7, 8]}, rate_of, 0) == {"n": 7}
    assert tried == [0, 1, 2]


def test_with_no_time_left_each_unknown_setting_still_gets_a_try():
    tried = []

    def rate_of(settings):
        tried.append(tuple(settings.values()))
        return 1.0

    choices = dict.fromkeys("abc", (0, 1, 2))
    tune(choices, rate_of, 1, clock=lambda: len(tried), known=["b"])
    assert tried == [(0, 0, 0), (1, 0, 0), (0, 0, 1)]


def test_a_lucky_trial_does_not_change_a_setting():
    rates = {1: iter([100, 100]), 2: iter([140, 101])}
    assert tune({"n": [1, 2]}, lambda s: next(rates[s["n"]]), 1, clock=lambda: 0) == {"n": 1}


def test_every_setting_is_tried_before_any_is_tried_again_and_idle_ones_never():
    tried = []

    def rate_of(settings):
        tried.append(settings)
        return 1.0

    def effective(settings):
        return {name: value for name, value in settings.items() if name != "idle"}

    tune({"a": [0, 1, 2], "idle": [0, 1], "b": [0, 1]}, rate_of, 1, effective, lambda: 0)
    assert [tuple(settings.values()) for settings in tried] == [(0, 0), (1, 0), (0, 1), (2, 0)]


def test_a_setting_that_cannot_gain_is_not_tried():
    tried = []
    choices = {"workers": [2, 4], "library": ["a", "b"]}
    tune(choices, lambda s: tried.append(s) or 1.0, 9, clock=lambda: 0, futile="workers".__eq__)
    assert tried == [{"workers": 2, "library": "a"}, {"workers": 2, "library": "b"}]
