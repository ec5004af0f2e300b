"""Windows of arrays in a training loop, and from every loader."""

import tracemalloc
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import zarr

import feedrate
import generated
from contents import check, subject
from feedrate.adapters.readers.array_slices import ArraySlices
from feedrate.bench.check import delivery, shuffling
from feedrate.errors import FeedrateError, Wrong
from feedrate.formats.variants import Options
from feedrate.loader.computed_order import permuted
from making import convert, take
from tiled import assert_slices, copy_of, values, windows

TOKENS = np.arange(20_005, dtype="<u2")


@pytest.fixture(scope="module")
def tokens(tmp_path_factory):
    root = tmp_path_factory.mktemp("tokens")
    TOKENS.tofile(root / "train.bin")
    return copy_of(root / "train.bin", root, "tar", dtype="uint16", window=10)


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    root = tmp_path_factory.mktemp("patches")
    group = zarr.create_group(root / "source.zarr")
    group.create_array("image", data=values(90, 70, 3, dtype="u1"), chunks=(32, 32, 3))
    group.create_array("mask", data=values(90, 70, dtype="u1") % 3, chunks=(20, 70))
    table = take(root / "source.zarr", root, window=[16, 16])[0]
    packed = {"zstd": convert(table, "zarr", root / "zstd", options=Options("zstd"))}
    return packed | {name: convert(table, name, root) for name in ("existing", "tiledb", "tar")}


def indices(loader, batches=None):
    return [index for batch in islice(loader, batches) for index in batch["index"].tolist()]


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 1000, 4097])
def test_the_order_is_a_permutation(count):
    assert sorted(permuted(np.arange(count), count, [1, 2]).tolist()) == [*range(count)]


def test_each_epoch_is_shuffled_and_shifted_anew(tokens):
    loader = feedrate.Loader(tokens, 50, window=10)
    epochs = [[*loader] for _ in range(6)]
    orders = [[n for batch in epoch for n in batch["index"].tolist()] for epoch in epochs]
    assert all(sorted(order) == [*range(2000)] for order in orders)
    assert shuffling.quality(orders[:2], [[50] * 40] * 2) > 0.98
    shifts = [
        {n for batch in epoch for n in (batch["tokens"][:, 0] % 10).tolist()} for epoch in epochs
    ]
    assert all(len(own) == 1 for own in shifts) and {0} < set().union(*shifts) <= {*range(6)}
    assert all(start % 10 == 0 for _, start in windows(tokens, 500, window=10, workload="eval"))


def test_ranks_share_an_epoch_and_resume_it_with_other_ranks(tokens):
    def ranks(size):
        return [
            feedrate.Loader(tokens, 32, window=10, rank=n, world_size=size) for n in range(size)
        ]

    before, after = ranks(3), ranks(2)
    seen = [index for loader in before for index in indices(loader, 4)]
    for loader in after:
        loader.load_state_dict(before[0].state_dict())
    assert sorted(seen + [index for loader in after for index in indices(loader)]) == [*range(2000)]
    with pytest.raises(ValueError, match="stride"):
        state = feedrate.Loader(tokens, window=10_000).state_dict()
        feedrate.Loader(tokens, window=10_000, stride=9000).load_state_dict(state)


def test_the_number_of_windows_takes_no_memory(tmp_path):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(10**5, 10**5), chunks=(256, 256), dtype="u1"
    )
    array[:256, :256] = 1
    folder = copy_of(tmp_path / "a.zarr", tmp_path, "zarr", window=[8, 8], fill_is_data=["*"])
    make = feedrate.Loader
    tracemalloc.start()
    loader = make(folder, 4, window=[8, 8], stride=1)
    batch = next(iter(loader))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(loader) > 2 * 10**9 and batch["data"].shape == (4, 8, 8) and peak < 5e7


def test_a_flipped_bit_is_found_though_only_parts_are_read(tmp_path):
    TOKENS.tofile(path := tmp_path / "train.bin")
    folder = copy_of(path, tmp_path / "out", dtype="uint16", window=10)
    (TOKENS ^ (TOKENS == 15_000)).astype("<u2").tofile(path)
    with pytest.raises(FeedrateError, match=r"tokens\[0\]"):
        next(iter(feedrate.Loader(folder, 1, window=10)))


def test_a_function_and_a_recipe_take_windows(copies):
    whole = windows(
        copies["tar"], window=[16, 16], workload=lambda own: {k: own[k] for k in ("mask", "origin")}
    )
    assert_slices(whole, "mask", [values(90, 70, dtype="u1") % 3], (0, 1), (16, 16))
    batch = next(
        iter(feedrate.Loader(copies["tar"], 4, window=[32, 32], transform="segment", size=24))
    )
    assert (batch["image"].shape, batch["mask"].shape) == ((4, 3, 24, 24), (4, 24, 24))


def test_arguments_that_cannot_apply_are_refused(tokens):
    with pytest.raises(FeedrateError, match="Say what a sample is, with window"):
        feedrate.Loader(tokens)
    with pytest.raises(ValueError, match="shuffle_buffer is for whole records"):
        feedrate.Loader(tokens, window=10, shuffle_buffer=9)


@pytest.mark.parametrize("loader", ["feedrate", "torch", "dali"])
def test_every_loader_passes_the_check(copies, loader):
    subjects = [
        subject(copies[name], loader, workload, window=[16, 16], stride=[9, 16])
        for name, workload in (("zstd", "train"), ("existing", "raw"), ("tiledb", "eval"))
    ]
    if loader == "torch":
        subjects.append(replace(subjects[0], settings={"library": "zarr", "workers": 2}))
    for one in subjects:
        outcome = check(one)
        assert outcome.status == "ok", outcome.reason


def test_the_check_finds_a_window_in_the_wrong_place(copies, monkeypatch):
    batches = ArraySlices.batches
    monkeypatch.setattr(
        ArraySlices, "batches", lambda self, own: batches(self, own._replace(epoch=5))
    )
    one = subject(copies["zstd"], "torch", "train", window=[16, 16])
    with pytest.raises(Wrong, match="is not that slice"):
        delivery.check(replace(one, settings={"workers": 0, "library": "zarr"}))


@pytest.mark.parametrize(
    ("name", "loader"),
    [("existing", "torch"), ("tiledb", "torch"), ("zstd", "dali"), ("tar", "feedrate")],
)
def test_an_exported_loader_gives_the_same_windows(copies, tmp_path, name, loader):
    one = subject(copies[name], loader, "eval", 4, window=[16, 16])
    path = tmp_path / "loader.py"
    path.write_text(generated.code_of(one))
    epochs = generated.run_file(path, loader != "feedrate", generated.epochs)
    (wanted,) = feedrate.Loader(copies["tar"], 20, "eval", shuffle=False, window=[16, 16])
    batches = [batch for rank in epochs[0] for batch in rank]
    order = np.concatenate([batch["index"] for batch in batches]).argsort()
    for key in ("index", "image", "mask", "origin"):
        assert np.array_equal(np.concatenate([batch[key] for batch in batches])[order], wanted[key])
