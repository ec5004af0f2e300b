"""`feedrate.Loader` delivers no byte that differs from the scan's."""

import os
import re
import shutil
from itertools import product
from random import Random

import numpy as np
import pytest
import xxhash

import feedrate
from feedrate.durable import store
from feedrate.formats.variants import Options
from feedrate.records.spans import first_damaged
from making import class_folders, convert, scan, table_of

SIZES = [1, 16, 240, 241, 1024, 1025, 4096, 4097, 8191, 20_000, 262_144, 262_145, 600_001]


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1 << bit]), offset)


def payloads(sizes):
    return [Random(n).randbytes(size) for n, size in enumerate(sizes)]


def delivered(loader):
    return sorted(bytes(data) for batch in loader for data in batch["image"])


def test_the_kernels_checksum_is_the_librarys_at_every_length():
    memory = np.frombuffer(Random(0).randbytes(9000), np.uint8)
    lengths = np.arange(8990)
    starts = lengths % 7
    sums = [
        xxhash.xxh3_64_intdigest(memory[a : a + n]) for a, n in zip(starts, lengths, strict=True)
    ]
    sums = np.array(sums, np.uint64)
    assert first_damaged(memory, starts, lengths, sums) is None
    sums[4321] ^= 1
    assert first_damaged(memory, starts, lengths, sums) == 4321


@pytest.mark.parametrize("way", [{}, {"shuffle_buffer": 5}, {"direct": True}])
def test_each_of_100_flipped_bits_is_an_error_that_names_its_sample(out, way):
    folder = convert(table_of(out, payloads(SIZES)), "tar", out, shard_size=10**7)
    loader, (shard,) = feedrate.Loader(folder, 4, "raw", **way), folder.glob("*.tar")
    for _ in range(3):  # after which the shard is mapped
        assert delivered(loader) == sorted(payloads(SIZES))
    random, dataset = Random(0), loader.dataset
    for turn in range(100):
        _, offset, length = dataset.spans["image"][index := turn % len(SIZES)].tolist()
        place = offset + random.choice([0, length - 1, random.randrange(length)])
        name = dataset[index]["name"]
        flip(shard, place, turn % 8)
        loader.set_epoch(100 * (turn + 1))  # and not the one that was read ahead
        with pytest.raises(feedrate.FeedrateError, match=rf'"{name}".*\.tar" holds other bytes'):
            delivered(loader)
        flip(shard, place, turn % 8)


def damage(folder, wanted):
    """Flips a bit wherever those bytes are stored."""
    for path in filter(os.path.isfile, folder.rglob("*")):
        if (at := path.read_bytes().find(wanted[100:132])) >= 0:
            return flip(path, at)
    raise AssertionError("the payload is not stored as it is")


@pytest.mark.parametrize(
    ("format", "compression"),
    [*product(["tfrecord", "recordio"], [None]), *product(["zarr", "tiledb"], [None, "zstd"])],
)
def test_every_format_is_checked(out, format, compression):
    table = table_of(out, own := payloads([3000] * 8))
    folder = convert(table, format, out, options=Options(compression=compression))
    damage(folder, own[5])  # zstd stores noise as it is
    with pytest.raises(feedrate.FeedrateError, match='cannot read "r5"'):
        delivered(feedrate.Loader(folder, 4, "raw"))
    assert len({*own} - {*delivered(feedrate.Loader(folder, 4, "raw", verify=False))}) == 1


@pytest.mark.parametrize("workload", ["train", "eval", lambda sample: 0])
def test_a_loose_file_that_is_edited_in_place_is_an_error(source, out, workload):
    class_folders(source, 6)
    folder = convert(scan(source, out)[0], "files", out)
    flip(source / "class1/0003.jpg", 700)
    with pytest.raises(feedrate.FeedrateError, match=r'"class1/0003.jpg".* holds other bytes'):
        [*feedrate.Loader(folder, workload=workload)]


@pytest.mark.parametrize("name", ["spans-image", "checksums-image", "labels", "paths", "path-ends"])
def test_a_damaged_index_is_named_before_any_batch(hundred_and_three, tmp_path, name):
    folder = shutil.copytree(hundred_and_three[0]["tar"], tmp_path / "copy")
    flip(path := folder / f"_feedrate/{name}.npy", 136)
    with pytest.raises(feedrate.FeedrateError, match=rf'{name}\.npy" is damaged'):
        feedrate.Loader(folder)
    os.truncate(path, 65 << 20)  # however large it is
    with pytest.raises(feedrate.FeedrateError, match=rf'{name}\.npy" is damaged'):
        feedrate.Loader(folder)


def test_a_damaged_table_gives_no_values(stored, tmp_path):
    folder = shutil.copytree(stored("mixed", "tar"), tmp_path / "copy")
    flip(folder / "_feedrate/samples.parquet", 60)
    with pytest.raises(feedrate.FeedrateError, match=r'samples\.parquet" differs'):
        [*feedrate.Loader(folder)]


@pytest.mark.parametrize(
    ("name", "told"),
    [("_feedrate/labels.npy", 'labels.npy" is damaged'), ("train-000000.tar", "holds other bytes")],
)
def test_on_s3_too(out, prefix, name, told):
    table = table_of(out, payloads([3000] * 8), [*range(8)])
    folder = convert(table, "tar", out, shard_size=10**6, storage=prefix)
    data = bytearray((folder / name).read_bytes())
    data[min(1500, len(data) - 1)] ^= 1
    store(folder, name, data)
    with pytest.raises(feedrate.FeedrateError, match=re.escape(told)):
        delivered(feedrate.Loader(folder, 4, "raw"))
