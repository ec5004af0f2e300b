"""An epoch goes on with other ranks or another batch size, and gives each sample once."""

import json
import random
from collections import Counter
from itertools import islice

import pytest

import feedrate


@pytest.fixture
def tar(hundred_and_three):
    return hundred_and_three[0]["tar"]


def ranks(tar, world_size, batch_size, state=None, **how):
    found = [
        feedrate.Loader(tar, batch_size, "raw", rank=rank, world_size=world_size, threads=1, **how)
        for rank in range(world_size)
    ]
    for loader in found if state else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
        loader.set_epoch(state["epoch"])
    return found


def own(batches):
    return [
        n for b in batches for n in b["index"][: len(b["index"]) - b.get("padding", 0)].tolist()
    ]


WAYS = [
    {},
    {"shuffle": False},
    {"shuffle_buffer": 12},
    {"last_batch": "partial"},
    {"last_batch": "pad"},
    {"last_batch": "pad", "shuffle_buffer": 12},
    {"weights": "balanced"},
    {"indices": [*range(102, 5, -1), 7], "shuffle": False},
]


@pytest.mark.parametrize("how", WAYS, ids=lambda how: " ".join(how) or "plain")
@pytest.mark.parametrize("seed", range(4))
def test_each_remaining_sample_comes_once_through_several_changes(tar, how, seed):
    choose, state, seen = random.Random(seed).randint, None, []
    for steps in (choose(1, 2), choose(1, 2), choose(1, 2), None):
        loaders = ranks(tar, choose(1, 4), choose(2, 4), state, **how)
        passes = [iter(loader) for loader in loaders]
        parts = [[*islice(batches, steps)] for batches in passes]
        seen += (index for part in parts for index in own(part))
        state = loaders[0].state_dict()
        assert all(loader.state_dict() == state for loader in loaders)
    assert how.get("last_batch") == "partial" or len({*map(len, parts)}) == 1
    (whole,) = ranks(tar, 1, 200, **how)
    assert Counter(seen) == Counter(own(whole))
    assert Counter(index for loader in loaders for index in own(loader)) == Counter(own(whole))


def test_without_a_shuffle_the_rest_keeps_its_order(tar):
    first = ranks(tar, 3, 4, shuffle=False)[0]
    [*islice(first, 2)]
    assert own(ranks(tar, 1, 7, first.state_dict(), shuffle=False)[0]) == [*range(24, 103)]


def test_a_later_state_resumes_with_the_same_batches(tar):
    first = ranks(tar, 2, 8)[0]
    [*islice(first, 2)]
    batches = iter(second := ranks(tar, 3, 5, first.state_dict())[1])
    [*islice(batches, 2)]
    assert own(ranks(tar, 3, 5, second.state_dict())[1]) == own(batches)


def test_the_length_covers_the_steps_before_and_after_the_change(tar):
    (first,) = ranks(tar, 1, 2)
    [*islice(first, 30)]
    loader = ranks(tar, 2, 10, first.state_dict())[0]
    assert len(loader) == 30 + 3 == 30 + len([*loader]) and len(loader) == 6


def test_a_state_from_the_end_of_an_epoch_goes_on_with_the_next(tar):
    first = ranks(tar, 2, 8)[0]
    [*islice(first, 7)]
    loader = feedrate.Loader(tar, 5, "raw")
    loader.load_state_dict(first.state_dict())
    loader.set_epoch(1)
    assert sorted(own(loader)) == [*range(103)]


def test_a_rest_that_is_too_small_for_the_ranks_says_how_to_go_on(tar):
    (first,) = ranks(tar, 1, 50)
    [*islice(first, 2)]
    loader = ranks(tar, 4, 8, first.state_dict())[0]
    with pytest.raises(ValueError, match=r"the 3 samples that are left.*set_epoch\(1\)"):
        next(iter(loader))
