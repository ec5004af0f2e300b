"""The arithmetic of trials and tuning, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from feedrate.bench import trial
from feedrate.bench.isolation import Wrong
from feedrate.bench.tuning import tune


class Paced:
    """100 samples/s, after a slow start in which its queue fills."""

    queue = 4

    def __init__(self, batches):
        self.batches, self.now, self.made = batches, 0.0, 0

    def __iter__(self):
        for _ in range(self.batches):
            self.now += 30 if not self.made else 0 if self.made <= self.queue else 0.1
            self.made += 1
            yield {"image": [memoryview(b"x")] * 10}


def measure(feed, batches, window_s=0.5):
    task = SimpleNamespace(dataset=range(10 * batches), batches=batches, batch_size=10, cores=2)
    return trial.measure(feed, task, window_s, clock=lambda: feed.now)


@pytest.mark.parametrize("batches", [6, 64, 65, 100_000])
def test_neither_the_start_nor_a_full_queue_counts_towards_the_rate(batches):
    values = measure(Paced(batches), batches)
    assert values["samples_per_s"] == pytest.approx(100)
    assert values["first_batch_s"] == 30
    assert values["samples"] == (10 * batches if batches <= 64 else 320)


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

    assert tune({"n": [0, 1, 2, 3, 4]}, rate_of, 2, clock=lambda: len(tried)) == {"n": 2}
    assert tune({"n": [7, 8]}, rate_of, 0) == {"n": 7}
    assert tried == [0, 1, 2]
