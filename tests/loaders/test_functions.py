"""A user's own function as the workload of `feedrate.Loader`."""

import multiprocessing
import os
import random
from itertools import islice

import numpy as np
import pytest
import torch

import feedrate

AT_THE_TOP = np.random.default_rng(0)


def helper():
    return AT_THE_TOP.random()


class Drawing:
    """As Albumentations does, it holds generators of its own."""

    def __init__(self):
        self.steps = [{"own": random.Random()}, np.random.RandomState(), torch.Generator()]

    def __call__(self, sample):
        usual = [random.random(), np.random.rand(), torch.rand(1).item()]
        own = [self.steps[0]["own"].random(), self.steps[1].rand(), helper()]
        return {"drawn": np.array([*usual, *own, torch.rand(1, generator=self.steps[2]).item()])}


@pytest.fixture
def tar(hundred_and_three):
    return hundred_and_three[0]["tar"]


def drawn(batches):
    return torch.cat([batch["drawn"] for batch in batches])


def test_the_seed_decides_what_it_draws_with_any_number_of_threads(tar):
    first, *others = (drawn(feedrate.Loader(tar, 16, Drawing(), threads=n)) for n in (2, 3, 0))
    assert all(torch.equal(first, other) for other in others)
    loader = feedrate.Loader(tar, 16, Drawing(), threads=1)
    [*islice(loader, 2)]
    (resumed := feedrate.Loader(tar, 16, Drawing())).load_state_dict(loader.state_dict())
    assert torch.equal(drawn(resumed), first[32:])


def test_no_two_samples_epochs_ranks_seeds_or_generators_draw_alike(tar):
    ranks = [feedrate.Loader(tar, 16, Drawing(), rank=n, world_size=2) for n in (0, 1)]
    passes = [*ranks, *ranks, feedrate.Loader(tar, 16, Drawing(), seed=1)]
    values = torch.cat([*map(drawn, passes)])
    assert len(values.unique()) >= values.numel() - 1 == 3 * 103 * 7 - 1  # torch's have 24 bits


@pytest.mark.parametrize("threads", [0, 2])
def test_the_training_loops_own_generators_are_untouched(tar, threads):
    def own_draws(steps):
        random.seed(1)
        np.random.seed(1)
        torch.manual_seed(1)
        return [(random.random(), np.random.rand(), torch.rand(1).item()) for _ in steps]

    assert own_draws(feedrate.Loader(tar, 16, Drawing(), threads=threads)) == own_draws(range(7))


def test_it_sees_the_program_as_it_is_when_the_pass_starts(tar):
    size = 1
    loader = feedrate.Loader(tar, 103, lambda sample: np.zeros(size))
    for size in (2, 3):
        assert next(iter(loader))["image"].shape == (103, size)


@pytest.mark.parametrize("size", [3, 5000, 4_500_000])  # piped, shared, and too much to share
def test_values_of_any_size_and_kind_arrive_and_stay(tar, size):
    buffer = np.zeros(size, np.uint8)

    def work(sample):
        buffer[:] = sample["label"]
        return {"big": buffer, "list": [buffer[:5000].copy()], "name": sample["name"], "no": None}

    dataset = feedrate.open(tar)
    for batch in [*islice(feedrate.Loader(tar, 16, work, threads=1, prefetch=1), 2)]:
        assert batch["name"] == [dataset[n]["name"] for n in batch["index"]]
        assert batch["no"] == [None] * 16
        assert batch["big"][:, -1].tolist() == batch["label"].tolist()
        assert [own[-1] for (own,) in batch["list"]] == batch["label"].tolist()


@pytest.mark.parametrize(
    ("fault", "told"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(3), "process ended with status 3")],
)
def test_a_failure_names_the_sample_and_leaves_no_process(tar, fault, told):
    before = multiprocessing.active_children()
    loader = feedrate.Loader(tar, 16, lambda s: fault() if s["name"][7:10] == "040" else 1)
    with pytest.raises(feedrate.FeedrateError, match=rf'failed on "class3/040.jpg".*{told}'):
        list(loader)
    assert {*multiprocessing.active_children()} <= {*before}


def test_two_passes_at_once_end_their_processes(tar):
    before = multiprocessing.active_children()
    loader = feedrate.Loader(tar, 16, lambda sample: os.getpid(), threads=2)
    for one, other in zip(loader, loader, strict=True):
        assert not {*one["image"].tolist()} & {*other["image"].tolist(), os.getpid()}
    assert {*multiprocessing.active_children()} <= {*before}
