"""Trials on a source that exceeds memory, on a clock and a device that the test moves."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from feedrate.bench.plan import BenchOptions, main_cells
from feedrate.bench.timing import projection, usage
from feedrate.bench.timing.steps import Start
from feedrate.bench.trial_config import TrialConfig, search_space

SAMPLE = 10**6  # bytes


class Device:
    """A loader of 1,000 samples/s. Until the cache is full, it reads `waste` times too much."""

    queue, own_batches = 2, 0

    def __init__(self, samples, waste=1, memory=0, later_waste=1):
        self.samples, self.waste, self.memory, self.later_waste = (
            samples,
            waste,
            memory,
            later_waste,
        )
        self.now, self.read = 3.0, 0  # building took that long

    def __iter__(self):
        for _ in range(self.samples // 10):
            waste = self.later_waste if self.read >= self.memory > 0 else self.waste
            self.now, self.read = self.now + 0.01 * waste, self.read + 10 * SAMPLE * waste
            yield {"image": [memoryview(b"x")] * 10}


class Samples(list):
    mean_bytes, fields = SAMPLE, ("image",)


def timed(monkeypatch, feed, source_records=None, asked=0, **settings):
    """Its system calls have `asked` for that share of what the device gave."""

    def snapshot():
        return usage.Snapshot(0, feed.read, 0, feed.now, asked * feed.read)

    monkeypatch.setattr(usage, "snapshot", snapshot)
    monkeypatch.setattr(projection.machine, "cache_memory", lambda: feed.memory)
    samples = Samples(range(feed.samples))
    task = SimpleNamespace(samples=samples, dataset=samples, indices=samples, own=len(samples))
    vars(task).update(batch_size=10, world_size=1, settings=settings)
    config = SimpleNamespace(source_records=source_records or len(samples), memory=feed.memory)
    start = Start(usage.Snapshot(0, 0, 0, 0), 0)
    return projection.first_part(feed, task, config, start, 0.3, lambda: feed.now)


@pytest.mark.parametrize("samples", [10, 50, 3000, 200_000])
def test_a_short_trial_gives_the_rate_of_two_epochs_with_the_build(monkeypatch, samples):
    found = timed(monkeypatch, Device(samples))
    assert found["samples_per_s"] == pytest.approx(2 * samples / (3 + 2 * samples / 1000), rel=0.01)
    assert found["read_per_byte"] == pytest.approx(1) and found["projected"]
    assert found["samples"] < 2000


def test_a_subset_is_projected_to_the_whole_source_unless_it_is_too_small(monkeypatch):
    found = timed(monkeypatch, Device(3000), 30_000)
    assert found["samples_per_s"] == pytest.approx(60_000 / 63, rel=0.01) and found["projected"]
    assert "raise limit" in timed(monkeypatch, Device(50), 30_000)["note"]


@pytest.mark.parametrize(
    ("asked", "direct", "projected"),
    [(0.7, 0, False), (0.8, 0, False), (0.7, 1, True), (0.95, 0, True), (0, 0, True)],
)
def test_on_a_subset_a_shuffle_buffer_does_not_hide_the_kernels_read_ahead(
    monkeypatch, asked, direct, projected
):
    feed = Device(4000, waste=1.5, later_waste=1.5)
    found = timed(monkeypatch, feed, 40_000, asked, shuffle_buffer=400, direct=direct)
    assert found["projected"] == projected


def test_a_wasteful_reader_is_timed_once_the_cache_is_full(monkeypatch):
    found = timed(monkeypatch, Device(20_000, waste=6, memory=9e9, later_waste=3))
    assert found["samples_per_s"] == pytest.approx(40_000 / (3 + 9 + 38_500 * 0.003), rel=0.01)
    assert found["read_per_byte"] == pytest.approx(3.1, abs=0.05) and found["projected"]


@pytest.mark.parametrize(
    ("memory", "source_records", "note"),
    [(1e10, None, ""), (1e11, None, "a full page cache"), (1e10, 2_000_000, "this subset")],
)
def test_a_wasteful_reader_is_marked_where_its_rate_cannot_be_told(
    monkeypatch, memory, source_records, note
):
    feed = Device(200_000, waste=6, memory=memory, later_waste=6)
    found = timed(monkeypatch, feed, source_records)
    assert found["projected"] == (not note) and note in found["note"]
    assert found["read_per_byte"] == pytest.approx(6)


def test_only_cold_epochs_of_a_source_that_exceeds_memory_take_all_shards():
    options = BenchOptions(["dali"], ["raw", "train"], "quick", 8, cache="auto")
    options = replace(options, access=["shuffled", "single"])

    def whole(options, size):
        options = options.on_a_machine(100, {"original": size})
        cells = main_cells(options, ("local", "tar", "default"), "original")
        return [(c.workload, c.cache, c.access) for c in cells if options.reads_whole(c)]

    assert whole(options, 101) == [("raw", "cold", "shuffled"), ("train", "cold", "shuffled")]
    assert whole(options, 99) == [] and whole(replace(options, memory=50), 99)


def test_dali_may_not_read_whole_files_ahead_of_a_source_that_exceeds_memory(hundred_and_three):
    pytest.importorskip("nvidia.dali")
    config = TrialConfig(hundred_and_three[0]["tar"], "dali", "raw", 16, 0, 2, cache="cold")
    assert search_space(config).choices["read_ahead"] == [False, True]
    assert search_space(replace(config, source_records=103)).choices["read_ahead"] == [False]


def test_ours_first_tries_to_pass_by_the_cache_of_a_source_that_exceeds_memory(hundred_and_three):
    config = TrialConfig(hundred_and_three[0]["tar"], "feedrate", "train", 16, 0, 2, cache="cold")
    if "direct" not in (usual := search_space(config).first_guess):
        pytest.skip("this file system has no O_DIRECT")
    whole = search_space(replace(config, source_records=1030)).first_guess
    assert (usual["direct"], whole["direct"]) == (False, True)
