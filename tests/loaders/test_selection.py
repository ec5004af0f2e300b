"""`indices` and `weights` of `feedrate.Loader`."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import feedrate
import making
from feedrate.formats.variants import DEFAULTS

SOME = [90, 3, 4, 57, 21, 102, 0, 33, 34, 35, 77]


@pytest.fixture(scope="module", params=["plain", "windows", "chunks"])
def loader(request, hundred_and_three, tmp_path_factory):
    folders, _ = hundred_and_three
    folder, options = folders["tar"], {"shuffle_buffer": 8} if request.param == "windows" else {}
    if request.param == "chunks":
        root = tmp_path_factory.mktemp("chunks")
        table, _ = making.scan(folder.parents[1] / "source", root)
        folder = making.convert(
            table, "zarr", root, 20_500, options=replace(DEFAULTS, compression="zstd")
        )
        options = {"shuffle_buffer": 30}
    return lambda **given: feedrate.Loader(folder, 4, "raw", **options | given)


def epoch(loader):
    dataset, indices = loader.dataset, []
    for batch in loader:
        indices += (own := batch["index"].tolist())
        assert [*map(bytes, batch["image"])] == [dataset[n]["image"] for n in own]
    return indices


@pytest.mark.parametrize(
    "form", [list, np.array, torch.tensor, lambda own: np.isin(range(103), own)]
)
def test_ranks_share_each_of_the_indices_once_an_epoch(loader, form):
    ranks = [loader(indices=form(SOME), rank=rank, world_size=3) for rank in range(3)]
    epochs = [[n for rank in ranks for n in epoch(rank)] for _ in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(SOME) and epochs[0] != epochs[1]
    assert {*map(len, ranks)} == {1}


def test_without_a_shuffle_they_come_as_given(loader):
    assert epoch(loader(indices=[*SOME, 3], shuffle=False)) == [*SOME, 3]


def test_weights_draw_an_epoch_of_the_datasets_length_over_all_ranks(loader):
    weights = np.zeros(103)
    weights[[5, 50, 100]] = 1, 3, 6
    ranks = [loader(weights=weights, rank=rank, world_size=2) for rank in range(2)]
    epochs = [Counter(n for rank in ranks for n in epoch(rank)) for _ in range(10)]
    assert {own.total() for own in epochs} == {103} and epochs[0] != epochs[1]
    shares = {n: count / 1030 for n, count in sum(epochs, Counter()).items()}
    assert shares == pytest.approx({5: 0.1, 50: 0.3, 100: 0.6}, abs=0.05)


def test_balanced_gives_each_class_among_the_indices_the_same_share(loader):
    labels = loader().dataset.labels
    indices = [*np.flatnonzero(labels == 0), *np.flatnonzero(labels == 1), np.argmax(labels == 2)]
    balanced = loader(indices=indices, weights="balanced")
    drawn = [n for _ in range(30) for n in epoch(balanced)]
    assert {*drawn} == {*indices}
    assert np.bincount(labels[drawn]) / len(drawn) == pytest.approx([1 / 3] * 3, abs=0.06)


@pytest.mark.parametrize("given", [{"indices": SOME}, {"weights": np.arange(103)}])
def test_a_state_resumes_exactly_and_only_with_the_same_choice(loader, given):
    whole, begun, resumed = epoch(loader(**given)), loader(**given), loader(**given)
    start = next(iter(begun))["index"].tolist()
    resumed.load_state_dict(begun.state_dict())
    assert start + epoch(resumed) == whole
    with pytest.raises(ValueError, match=f"saved with other {next(iter(given))}"):
        loader().load_state_dict(begun.state_dict())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"indices": []}, "empty"),
        ({"indices": [0, 103]}, "from 0 to 102, but one is 103"),
        ({"indices": [-1]}, "but one is -1"),
        ({"indices": [0.5]}, "whole numbers"),
        ({"weights": [1] * 10}, "one number for each sample, 103 in all"),
        ({"indices": SOME, "weights": [1] * 103}, "for each of the indices, 11 in all"),
        ({"weights": [0] * 103}, "one must be over 0"),
        ({"weights": [float("nan")] * 103}, "finite"),
        ({"weights": "even"}, '"balanced"'),
        ({"weights": "balanced", "shuffle": False}, "need shuffle=True"),
    ],
)
def test_what_cannot_be_meant_is_refused(hundred_and_three, given, message):
    with pytest.raises(ValueError, match=message):
        feedrate.Loader(hundred_and_three[0]["tar"], **given)


@pytest.mark.parametrize(
    "given",
    [
        {"weights": torch.utils.data.WeightedRandomSampler([1] * 103, 103)},
        {"weights": dict.fromkeys(range(103), 1)},
        {"indices": np.arange(103, dtype=np.uint8) % 2},
        {"indices": slice(5)},
    ],
)
def test_what_would_be_taken_for_other_numbers_is_refused(hundred_and_three, given):
    with pytest.raises(ValueError, match=r"must be a list or an array|make it bool"):
        feedrate.Loader(hundred_and_three[0]["tar"], **given)
