"""What every pair of a format and a loader promises."""

import os
import sys
from collections import Counter
from functools import cache
from itertools import combinations

import pytest

from feedrate.adapters import LOADERS
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import (
    FORMATS,
    MAGIC,
    class_folders,
    contents,
    convert,
    jpeg,
    scan,
    spool,
    table_of,
    write_files,
)
from pairwise import pairwise
from probing import attempt, epochs, flat, in_one_process
from running import command, with_small_tmpfs


@pytest.fixture(params=LOADERS)
def loader(request):
    return request.param


def mates(epoch):
    return {frozenset(pair) for batch in epoch for pair in combinations(batch, 2)}


def stored(folder):
    return [*contents(folder).values()]


def assert_exact_and_shuffled(delivered, expected):
    for epoch in delivered:
        assert sorted(flat(epoch)) == sorted(expected.values())
        assert max(map(len, epoch)) in (15, 16)  # DALI makes its seven batches even
        assert all(len({label for _, label in batch}) >= 4 for batch in epoch if len(batch) >= 15)
    for one, other in combinations(delivered, 2):
        assert flat(one) != flat(other)
        # A full permutation keeps about 15% of batch-mates together, and no shuffle all of them.
        assert len(mates(one) & mates(other)) < 0.5 * len(mates(one))


@pytest.mark.parametrize(("format", "loader", "workers"), pairwise(FORMATS, LOADERS, [0, 2, 3]))
def test_every_sample_arrives_once_an_epoch(hundred_and_three, format, loader, workers):
    folders, expected = hundred_and_three
    settings = {"workers": workers} if loader == "torch" else {"threads": max(workers, 1)}
    assert_exact_and_shuffled(epochs(folders[format], loader, count=3, **settings), expected)


@pytest.mark.parametrize("workers", [0, 2, 3])
def test_webdataset_as_well_as_wids(hundred_and_three, workers):
    folders, expected = hundred_and_three
    delivered = epochs(folders["tar"], "torch", count=3, workers=workers, library="webdataset")
    assert_exact_and_shuffled(delivered, expected)


def test_one_reader_gives_the_stored_order_when_asked_to(hundred_and_three, format, loader):
    folder = hundred_and_three[0][format]
    settings = {"workers": 0} if loader == "torch" else {}
    for epoch in epochs(folder, loader, count=2, access="sequential", **settings):
        assert flat(epoch) == stored(folder)


@pytest.mark.parametrize("loader", ["torch", "feedrate"])
def test_a_request_gives_just_the_records_asked_for(hundred_and_three, format, loader):
    folder = hundred_and_three[0][format]
    assert epochs(folder, loader, batch_size=25, access="slice:17:25") == [[stored(folder)[17:42]]]
    (singles,) = epochs(folder, loader, batch_size=1, access="single")
    assert len(singles) == 103 and sorted(flat(singles)) == sorted(stored(folder))
    assert flat(singles) != stored(folder)


def test_what_cannot_be_asked_for_has_a_reason(hundred_and_three):
    folder = hundred_and_three[0]["tar"]
    assert "ends past the 103" in attempt(folder, "torch", access="slice:100:4").reason
    assert attempt(folder, "dali", access="single").status == "unsupported"


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("tar", Options("gzip")),
        ("tfrecord", Options("gzip")),
        ("zarr", Options("zstd", 5000, "sharded")),
        ("zarr", Options(store="zip")),
        ("tiledb", Options("lz4")),
    ],
)
def test_variants_are_delivered_whole(out, format, options, loader):
    payloads = [jpeg(n) for n in range(40)]
    folder = convert(table_of(out, payloads), format, out, shard_size=9000, options=options)
    outcome = attempt(folder, loader, count=2, **({"workers": 2} if loader == "torch" else {}))
    if loader == "dali" and options.compression == "gzip":
        assert (outcome.status, outcome.reason) == (
            "unsupported",
            "DALI reads no compressed shards",
        )
    else:
        assert outcome.status == "ok", outcome.reason
        assert [sorted(d for d, _ in flat(e)) for e in outcome.value] == [sorted(payloads)] * 2


def test_more_workers_than_shards_and_a_batch_larger_than_the_dataset(out, format, loader):
    payloads = [jpeg(n).ljust(1500, b"\0") for n in range(3)]
    folder = convert(table_of(out, payloads, [5, 6, 7]), format, out, shard_size=3100)
    settings = {"workers": 3} if loader == "torch" else {"threads": 3}
    if (format, loader) == ("tar", "torch"):
        settings["library"] = "webdataset"
    for epoch in epochs(folder, loader, "train", batch_size=8, count=2, **settings):
        assert sorted(sample[1::-1] for sample in flat(epoch)) == [*enumerate(payloads, 5)]


def test_workers_share_a_single_tfrecord_shard_without_repeats(out):
    payloads = [b"%d" % n for n in range(103)]
    folder = convert(table_of(out, payloads), "tfrecord", out, shard_size=10**6)
    (epoch,) = epochs(folder, "torch", batch_size=60, workers=2)
    assert [*map(len, epoch)] == [60, 43]
    assert sorted(data for data, _ in flat(epoch)) == sorted(payloads)


def test_awkward_payloads_and_labels_arrive_whole(out, format, loader):
    payloads = [MAGIC + b"a", b"1234" + MAGIC + b"b", b"1234" + MAGIC + MAGIC, b"", b"c\0\0", b"\0"]
    labels = [-1, 0, 300, 2**24, 7, 8] if format == "recordio" else [-1, 0, 2**24 + 1, 2**62, 7, 8]
    folder = convert(table_of(out, payloads, labels), format, out, shard_size=40)
    assert sorted(flat(epochs(folder, loader)[0])) == sorted(zip(payloads, labels, strict=True))


@pytest.mark.parametrize("labelled", [0, 3])
def test_absent_labels_and_awkward_paths(tmp_path, format, loader, labelled):
    root = tmp_path / "a {b,c} #1?; é"
    names = ["new\nline.jpg", " x .jpg", "-y.JPG", "猫.jpeg"]
    names += [os.fsdecode(b"caf\xe9.jpg")] * (sys.platform == "linux")
    files = write_files(root / "source", names + [f"cat/{n}.jpg" for n in range(labelled)])
    folder = convert(scan(root / "source", root)[0], format, root)
    absent = -1 if labelled else None
    expected = [(data, 0 if "/" in name else absent) for name, data in files.items()]
    assert Counter(flat(epochs(folder, loader, batch_size=3)[0])) == Counter(expected)


def test_two_datasets_with_the_same_shard_names_each_give_their_own(tmp_path, format, loader):
    payloads = {"one": [b"a", b"b"], "other": [b"c", b"d"]}
    folders = [
        convert(table_of(tmp_path / n, p), format, tmp_path / n) for n, p in payloads.items()
    ]
    found = in_one_process(folders, loader)
    assert [sorted(data for data, _ in flat(epoch)) for epoch in found] == [*payloads.values()]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Gives a format's folder, and the payloads of its first twelve shards."""
    out = tmp_path_factory.mktemp("large")
    table = table_of(out, [b"%05d" % n for n in range(9000)])
    first = sorted(b"%05d" % int(name[1:]) for name in table.column("name", 0, 12 * 700))
    return cache(lambda format: (convert(table, format, out, shard_size=21 * 700), first))


@pytest.mark.parametrize("format", ["tar", "tfrecord", "recordio", "zarr", "tiledb"])
def test_a_large_dataset_is_measured_on_its_first_shards(large, format, loader):
    folder, first = large(format)
    assert sorted(data for data, _ in flat(epochs(folder, loader, batch_size=128)[0])) == first


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_tiledb_opened_in_the_parent_is_read_by_workers(hundred_and_three, tmp_path, start):
    (tmp_path / "train.py").write_text(
        "import sys, feedrate, torch\n"
        "if __name__ == '__main__':\n"
        "    dataset = feedrate.open(sys.argv[1])\n"
        "    dataset[0]\n"
        "    options = dict(num_workers=2, timeout=90, multiprocessing_context=sys.argv[2])\n"
        "    loader = torch.utils.data.DataLoader(dataset, 16, **options)\n"
        "    print(len({name for batch in loader for name in batch['name']}))\n"
    )
    folder = hundred_and_three[0]["tiledb"]
    result = command(sys.executable, "train.py", folder, start, cwd=tmp_path, check=True)
    assert result.text.split()[-1] == "103"


@pytest.mark.slow
def test_64_mb_of_shared_memory_works_and_the_row_says_what_it_cost(source, out, tmp_path):
    class_folders(source, 520)
    convert(scan(source, out)[0], "files", out)
    (tmp_path / "check.py").write_text(
        "from pathlib import Path\n"
        "from feedrate.bench.trial_config import TrialConfig\n"
        "from feedrate.bench.check import delivery\n"
        "settings = {'workers': 2, 'prefetch': 2}\n"
        "cell = TrialConfig(Path('out/data/files'), 'torch', 'train', 128, 0, 2, settings)\n"
        "print(delivery.check(cell, epochs=1)['note'])\n"
    )
    result = with_small_tmpfs("/dev/shm", "64m", f"'{sys.executable}' check.py", tmp_path)
    if result is None:
        pytest.skip("cannot mount a private /dev/shm here")
    assert result.code == 0 and "shared memory (/dev/shm) has 67.1 MB free" in result.text


def test_dali_cuts_a_packed_record_into_its_fields(out):
    schema = Schema((Field("image", "bytes"), Field("caption", "text")))
    table = spool([Incoming("a", {"image": b"x", "caption": "c"})], schema, out, out / "t")
    folder = convert(table, "recordio", out)
    for loader in ("dali", "torch"):
        assert flat(epochs(folder, loader)[0]) == [(b"x", None)]
