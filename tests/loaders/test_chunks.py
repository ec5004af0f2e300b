"""`feedrate.Loader` on payloads that are compressed together."""

import gzip
import shutil
from itertools import islice

import numpy as np
import pytest

import feedrate
import sharding
from feedrate.bench.check import shuffling
from feedrate.dataset import range_reads
from feedrate.formats import decompression
from feedrate.formats.tiledb import layout, reading, tiles
from feedrate.formats.variants import COMPRESSIONS, Options
from feedrate.loader import read_ahead
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import convert, spool, table_of

COUNT, WINDOW = 900, 150
_random = np.random.default_rng(0)
PAYLOADS = [_random.bytes(size) for size in _random.integers(50, 150, COUNT)]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(tmp_path_factory.mktemp("table"), PAYLOADS)


@pytest.fixture(scope="module", params=["zarr", "tiledb"])
def folder(request, table, tmp_path_factory):
    out = tmp_path_factory.mktemp(request.param)
    return convert(table, request.param, out, 40_000, options=Options("zstd", 2000))


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(read_ahead, "_MOST_IN_A_WINDOW", WINDOW)


def order(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


def raw(folder, **how):
    return feedrate.Loader(folder, 16, "raw", **how)


@pytest.mark.parametrize("small", [0, 1000])
@pytest.mark.parametrize("how", [{}, {"shuffle_buffer": 7}, {"shuffle": False}])
def test_ranks_get_each_sample_once_with_its_bytes(folder, table, how, small, monkeypatch):
    monkeypatch.setattr(range_reads, "SMALL", small)
    monkeypatch.setattr(decompression, "AT_A_TIME", 5000)
    stored, seen = [PAYLOADS[int(name[1:])] for name in table.column("name")], []
    for rank in range(3):
        for batch in raw(folder, rank=rank, world_size=3, last_batch="pad", **how):
            indices = batch["index"].tolist()
            assert [*map(bytes, batch["image"])] == [stored[index] for index in indices]
            seen += indices[: 16 - batch["padding"]]
    assert sorted(seen) == [*range(COUNT)]


@pytest.mark.parametrize("kind", ["tar", "tfrecord"])
def test_ranks_get_each_sample_of_the_users_gzipped_shards_once(source, out, kind):
    for first in range(0, COUNT, 30):
        own = {f"{n}.bin": PAYLOADS[n] for n in range(first, first + 30)}
        examples = ({"bin": data} for data in own.values())
        shard = sharding.tar_bytes(own) if kind == "tar" else sharding.tfrecord_bytes(examples)
        (source / f"{first:03d}.{kind}.gz").write_bytes(gzip.compress(shard))
    folder = sharding.standing(kind, source, out)
    for how in ({}, {"shuffle_buffer": 7}, {"shuffle": False}):
        loaders = [raw(folder, rank=rank, world_size=2, **how) for rank in range(2)]
        assert how or loaders[0].state_dict()["chunks"]
        batches = [batch for loader in loaders for batch in loader]
        came = zip(order(batches), (bytes(data) for b in batches for data in b["bin"]), strict=True)
        assert sorted(came) == [*enumerate(PAYLOADS)]


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_chunk_is_inflated_once_an_epoch(folder, shuffle, monkeypatch):
    frames, zstd = [], decompression.zstd

    def counting(data, own, target):
        frames.extend(bytes(data[start:stop]) for start, stop, _ in own)
        zstd(data, own, target)

    monkeypatch.setattr(decompression, "zstd", counting)
    if not shuffle:  # whose windows are a quarter of the size
        monkeypatch.setattr(read_ahead, "_MOST_IN_A_WINDOW", 4 * WINDOW)
    assert len(order(raw(folder, shuffle=shuffle))) == COUNT
    assert len(frames) == len({*frames}) > 40


def test_the_shuffle_is_admitted_and_the_same_for_any_threads(folder):
    loader = raw(folder, threads=1, requests=1)
    orders = [order(loader), order(loader)]
    assert shuffling.quality(orders, [[16] * (COUNT // 16) + [COUNT % 16]] * 2) > 0.95
    assert order(raw(folder, threads=5)) == orders[0]


def test_the_common_order_is_kept_on_request_and_for_a_small_dataset(
    folder, table, out, monkeypatch
):
    common = order(raw(convert(table, "tar", out)))
    assert order(raw(folder, shuffle_buffer=0)) == common != order(raw(folder))
    monkeypatch.setattr(read_ahead, "_MOST_IN_A_WINDOW", COUNT)
    assert order(raw(folder)) == common


@pytest.mark.parametrize("begun", [1, 10, 25])
def test_a_saved_state_resumes_inside_a_window(folder, begun):
    loader, resumed = raw(folder), raw(folder)
    batches = iter(loader)
    list(islice(batches, begun))
    resumed.load_state_dict(loader.state_dict())
    for one, other in zip(batches, resumed, strict=True):
        assert one["index"].equal(other["index"]) and [*one["image"]] == [*other["image"]]


def test_a_state_whose_windows_ignored_the_chunks_is_refused(folder, table, out):
    state = raw(convert(table, "tar", out), shuffle_buffer=WINDOW).state_dict()
    with pytest.raises(ValueError, match="chunks=0"):
        raw(folder, shuffle_buffer=WINDOW).load_state_dict(state)


def test_a_damaged_chunk_is_named_among_its_neighbours(folder, out):
    copy = shutil.copytree(folder, out / "copy")
    path = max(copy.glob("train/image/data/c/2?"), default=None) or min(copy.rglob("a0_var.tdb"))
    path.write_bytes(path.read_bytes().replace(b"\x28\xb5\x2f\xfd", b"none"))
    with pytest.raises(feedrate.FeedrateError, match=rf'"r\d+": "{path}" is damaged'):
        list(raw(copy))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_tiles_are_read_alike_with_and_without_the_library(out, compression, monkeypatch):
    fields = Field("n", "int"), Field("left", "bytes"), Field("right", "bytes")
    records = [
        {"left": PAYLOADS[n][: n % 5 * 20]}
        | ({"right": PAYLOADS[-n] * (1 + 900 * (n == 7)), "n": n} if n % 3 else {})
        for n in range(40)
    ]
    incoming = [Incoming(str(n), values) for n, values in enumerate(records)]
    table = spool(incoming, Schema(fields), out / "staging", out / "table")
    monkeypatch.setattr(layout, "FRAGMENT_ROWS", 7)
    folder = convert(table, "tiledb", out, 40_000, options=Options(compression, 12_000))

    def read():
        (batch,) = feedrate.Loader(folder, workload="raw", shuffle=False)
        return [[data and bytes(data) for data in batch[name]] for name in ("left", "right")]

    stored = [records[int(name)] for name in table.column("name")]
    expected = [[record.get(name) for record in stored] for name in ("left", "right")]
    with monkeypatch.context() as patch:
        patch.delattr(reading.Arrays, "get")
        assert read() == expected
    monkeypatch.setattr(tiles, "_VERSIONS", ())  # as for a later version of TileDB's format
    assert read() == expected
