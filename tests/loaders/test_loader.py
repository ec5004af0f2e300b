"""`feedrate.Loader`."""

import copy
import json
import multiprocessing
import operator
import os
import pickle
import shutil
import signal
import sys
import threading
from _thread import interrupt_main
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import feedrate
from feedrate.bench.timing import cache
from feedrate.loader.buffers import BufferPool
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import convert, spool, table_of


@pytest.fixture
def tar(hundred_and_three):
    return hundred_and_three[0]["tar"]


def order(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


def test_size_is_the_side_of_the_pictures_and_applies_to_nothing_else(stored):
    for size in (1, 50, 225):
        batch = next(iter(feedrate.Loader(stored("coco", "tar"), 4, size=size)))
        assert batch["image"].shape == (4, 3, size, size)
        assert 0 < torch.cat(batch["boxes"]).max() <= size
    for content, workload in (
        ("audio", "train"),
        ("clips", "eval"),
        ("coco", "raw"),
        ("coco", dict),
    ):
        with pytest.raises(ValueError, match="size is for the pictures"):
            feedrate.Loader(stored(content, "tar"), 4, workload, size=64)
    for size in (0, 4097, 64.0, (64, 64)):
        with pytest.raises(ValueError, match="size must be a whole number from 1 to 4096"):
            feedrate.Loader(stored("coco", "tar"), size=size)


def test_a_batch_is_as_documented(tar):
    loader, dataset = feedrate.Loader(tar, batch_size=16), feedrate.open(tar)
    batches = list(loader)
    assert len(loader) == len(batches) == 7
    assert {key: (value.dtype, value.shape) for key, value in batches[-1].items()} == {
        "image": (torch.uint8, (7, 3, 224, 224)),
        "label": (torch.int64, (7,)),
        "index": (torch.int64, (7,)),
    }
    for batch in feedrate.Loader(tar, workload="raw"):
        for position, index in enumerate(batch["index"].tolist()):
            assert bytes(batch["image"][position]) == dataset[index]["image"]
            assert batch["label"][position] == dataset[index]["label"]


def test_a_seed_gives_the_same_batches_whatever_the_format_and_threads(hundred_and_three, format):
    folders, _ = hundred_and_three

    def pixels(name, **options):
        return torch.cat(
            [batch["image"] for batch in feedrate.Loader(folders[name], 40, **options)]
        )

    assert torch.equal(pixels("files", threads=1), pixels(format, threads=5))
    assert not torch.equal(pixels(format, shuffle=False), pixels(format, shuffle=False, seed=1))


def test_each_pass_is_a_new_epoch_unless_set_epoch_says_which(tar):
    loader = feedrate.Loader(tar, 16, "raw")
    first, second = order(loader), order(loader)
    next(iter(loader))
    fourth = order(loader)
    assert sorted(first) == sorted(second) == sorted(fourth) == list(range(103))
    for epoch, expected in ((1, second), (1, second), (3, fourth), (0, first)):
        loader.set_epoch(epoch)
        assert order(loader) == expected
    assert first != second
    assert order(feedrate.Loader(tar, 16, "raw", shuffle=False)) == list(range(103))


def test_a_saved_state_resumes_with_the_same_batches(tar):
    loader = feedrate.Loader(tar, 16)
    loader.set_epoch(2)
    batches = iter(loader)
    list(islice(batches, 3))
    state = json.loads(json.dumps(loader.state_dict()))
    resumed = feedrate.Loader(tar, 16)
    resumed.load_state_dict(state)
    resumed.set_epoch(2)
    for one, other in zip(batches, resumed, strict=True):
        assert torch.equal(one["image"], other["image"])
    assert order(loader) == order(resumed)
    with pytest.raises(ValueError, match="seed=0"):
        feedrate.Loader(tar, 16, seed=1).load_state_dict(state)


@pytest.mark.parametrize("last_batch", ["partial", "pad", "drop"])
@pytest.mark.parametrize(("world_size", "batch_size"), [(2, 16), (4, 6), (110, 2)])
def test_every_sample_arrives_once_across_ranks(tar, world_size, batch_size, last_batch):
    real, steps = [], set()
    for rank in range(world_size):
        ranked = {"rank": rank, "world_size": world_size, "last_batch": last_batch}
        loader = feedrate.Loader(tar, batch_size, "raw", **ranked)
        loader.set_epoch(1)
        batches = list(loader)
        assert len(batches) == len(loader)
        steps.add(len(batches))
        for batch in batches:
            assert last_batch == "partial" or len(batch["index"]) == batch_size
            real += batch["index"][: batch_size - batch.get("padding", 0)].tolist()
    dropped = 103 % (world_size * batch_size) if last_batch == "drop" else 0
    assert len(real) == len(set(real)) == 103 - dropped
    assert last_batch == "partial" or len(steps) == 1


def test_a_dataset_converted_anew_under_an_open_loader_raises(out, format):
    folder = convert(table_of(out, [b"one", b"two"]), format, out)
    loader = feedrate.Loader(folder, workload="raw")
    convert(table_of(out, [b"one", b"two"]), format, out)
    assert len(order(loader)) == 2
    convert(table_of(out, [b"longer", b"than", b"before"]), format, out)
    with pytest.raises(feedrate.FeedrateError, match="converted anew"):
        list(loader)


def test_the_rank_comes_from_the_environment(tar, monkeypatch):
    stated = order(feedrate.Loader(tar, 16, "raw", rank=1, world_size=3))
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert len(order(feedrate.Loader(tar, 16, "raw"))) == 103
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert order(feedrate.Loader(tar, 16, "raw")) == stated
    assert len(order(feedrate.Loader(tar, 16, "raw", world_size=1))) == 103


@pytest.mark.parametrize(
    "arguments",
    [{"workload": "trian"}, {"last_batch": "x"}, {"batch_size": 0}, {"rank": 2}, {"world_size": 2}],
)
def test_a_bad_argument_is_named(tar, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        feedrate.Loader(tar, **arguments)


def test_any_view_of_a_batch_keeps_its_memory_from_being_used_again(tar):
    train, raw = feedrate.Loader(tar, 4), feedrate.Loader(tar, 4, "raw")
    views = [next(iter(train))["image"][1, 2].numpy(), np.asarray(next(iter(raw))["image"][1])]
    copies = [view.copy() for view in views]
    assert len(order(train)) == len(order(raw)) == 103
    assert all(map(np.array_equal, views, copies))


def test_memory_that_nothing_refers_to_is_used_again():
    pool = BufferPool(2)
    first = pool.take(100)
    first[:] = 7
    assert not pool.take(100).any()
    del first
    assert (pool.take(100) == 7).all()


def test_an_interrupt_is_not_lost_while_a_batch_is_dropped():
    held, usual = (
        [BufferPool(1).take(100)],
        signal.signal(signal.SIGUSR1, signal.default_int_handler),
    )
    try:
        with pytest.raises(KeyboardInterrupt):  # no Python runs between these two calls
            list(map(operator.call, (partial(interrupt_main, signal.SIGUSR1), held.clear)))
    finally:
        signal.signal(signal.SIGUSR1, usual)


def test_leaving_a_loop_early_ends_the_threads(tar):
    loader, before = feedrate.Loader(tar, 4), {*threading.enumerate()}
    for last in (0, len(loader) - 2):  # near the end, the next epoch has begun
        for number, _ in enumerate(loader):
            if number == last:
                break
        assert {*threading.enumerate()} <= before


def test_a_truncated_shard_raises_with_the_samples_name(tar, tmp_path):
    folder = shutil.copytree(tar, tmp_path / "copy")
    (folder / "train-000010.tar").write_bytes(b"")
    with pytest.raises(
        feedrate.FeedrateError, match=r'"class\d/\d+\.jpg".*000010\.tar" is cut short'
    ):
        list(feedrate.Loader(folder))


def test_bytes_that_are_no_image_raise_with_the_samples_name(out):
    with pytest.raises(feedrate.FeedrateError, match='cannot decode "r0"'):
        list(feedrate.Loader(convert(table_of(out, [b"text"]), "tar", out)))


def test_raw_gives_every_payload_field_and_none_for_an_absent_one(out):
    records = [Incoming("a", {"left": b"l", "right": b""}), Incoming("b", {"left": b"L"})]
    schema = Schema((Field("left", "bytes"), Field("right", "bytes")))
    folder = convert(spool(records, schema, out, out / "t"), "tar", out)
    (batch,) = feedrate.Loader(folder, workload="raw")
    assert dict(zip(map(bytes, batch["left"]), batch["right"], strict=True)) == {
        b"l": b"",
        b"L": None,
    }
    (batch,) = feedrate.Loader(folder, modalities=["left"])
    assert (sorted(batch["left"]), "right" in batch) == ([b"L", b"l"], False)


def test_an_epoch_that_was_begun_ahead_is_the_one_that_a_new_loader_gives(tar):
    def pixels(loader, epoch):
        loader.set_epoch(epoch)
        return torch.cat([batch["image"] for batch in loader])

    loader = feedrate.Loader(tar, 16)
    for epoch in (0, 1, 1, 5, 6):
        assert torch.equal(pixels(loader, epoch), pixels(feedrate.Loader(tar, 16), epoch))


@pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_that_is_made_between_epochs_has_a_whole_epoch_of_its_own(tar, twin_of):
    loader = feedrate.Loader(tar, 50)
    order(loader)
    twin = twin_of(loader)
    assert len(second := order(loader)) == 103 and order(twin) == second


def test_numbers_may_be_numpys(tar):
    loader = feedrate.Loader(tar, np.int64(50), threads=np.int64(2))
    loader.load_state_dict(loader.state_dict() | {"epoch": np.int64(3), "batches": np.int64(2)})
    assert len(order(loader)) == 3


@pytest.mark.filterwarnings("ignore:TileDB is a multithreading")
def test_a_fork_between_epochs_does_not_wait_for_threads_that_it_lacks(tar):
    loader = feedrate.Loader(tar, 50, threads=1)
    assert len(order(loader)) == 103
    child = multiprocessing.get_context("fork").Process(target=order, args=[loader], daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("workload", ["raw", "train"])
def test_memory_and_descriptors_stay_flat_over_100_epochs(tar, workload):
    def held_after(epochs):
        for _ in range(epochs):
            assert len(order(loader)) == 16
        for _ in loader:  # which waits for the threads
            break
        return np.array([me.memory_info().rss, me.num_fds(), me.num_threads()])

    # Each epoch that left its batches behind would add 2.4 MB under `train`.
    loader = feedrate.Loader(tar, 8, workload, rank=0, world_size=6, last_batch="drop", threads=2)
    me = psutil.Process()
    early = held_after(30)
    assert (held_after(100) - early <= (16e6, 0, 2)).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "gpu"}, "cpu or cuda, but is 'gpu'"),
        ({"device": "meta"}, "cpu or cuda"),
        ({"device": "cuda:99"}, r"sees \d+ GPUs"),
        ({"gpu_decoding": 0.5}, "needs device"),
        ({"gpu_decoding": 2}, "from 0 to 1"),
    ],
)
def test_a_device_that_cannot_be_had_is_refused(tar, arguments, message):
    with pytest.raises(ValueError, match=message):
        feedrate.Loader(tar, **arguments)


def test_a_loader_that_is_dropped_between_epochs_takes_its_threads_with_it(tar):
    before = {*threading.enumerate()}
    loader = feedrate.Loader(tar, 16)
    assert len(order(loader)) == 103
    own = {*threading.enumerate()} - before
    assert own
    del loader
    for thread in own:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize("lost", [1, 5000, 30_000])
def test_a_mapped_shard_that_is_cut_short_raises_with_the_samples_name(out, lost):
    payloads = [bytes([n + 1]) * 20_000 for n in range(9)]
    folder = convert(table_of(out, payloads), "tfrecord", out, shard_size=10**6)
    loader, (shard,) = feedrate.Loader(folder, 1, "raw"), folder.glob("*.tfrecord")
    for _ in range(3):
        assert sorted(bytes(batch["image"][0]) for batch in loader) == payloads
    assert sys.platform != "linux" or str(shard) in Path("/proc/self/maps").read_text()
    _, offset, length = loader.dataset.spans["image"][4].tolist()
    os.truncate(shard, offset + length - lost)
    with pytest.raises(feedrate.FeedrateError, match=r'cannot read "r\d".*cut short'):
        loader.dataset.read(loader.dataset.manifest.schema.main, np.array([4]))


@pytest.mark.parametrize("options", [{"shuffle_buffer": 30}, {"shuffle": False}])
def test_direct_reads_give_the_same_batches(hundred_and_three, format, options):
    def read(direct):
        loader = feedrate.Loader(hundred_and_three[0][format], 16, "raw", direct=direct, **options)
        return [(batch["index"].tolist(), [*map(bytes, batch["image"])]) for batch in loader]

    assert read(True) == read(False)


def test_direct_reads_leave_the_page_cache_alone_and_notice_a_short_shard(tar, tmp_path):
    shards = sorted(shutil.copytree(tar, tmp_path / "copy").glob("*.tar"))
    paths, loader = [*map(os.fsencode, shards)], feedrate.Loader(tmp_path / "copy", direct=True)
    if not cache.doubts(paths)["cold"]:
        assert cache.evict(paths) == 0 and sorted(order(loader)) == list(range(103))
        assert cache.resident(paths) == 0
    os.truncate(shards[3], 5000)
    with pytest.raises(feedrate.FeedrateError, match=r'cannot read "class.*cut short'):
        order(loader)
