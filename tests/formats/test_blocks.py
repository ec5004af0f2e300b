"""Writing a block of records at a time, and flushing files in the background."""

import errno
import os
import tarfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedrate.dataset.convert import Conversion
from feedrate.durable import BackgroundFlusher, store, storing
from feedrate.errors import FeedrateError
from feedrate.formats import ustar
from feedrate.formats.variants import Options
from feedrate.records import blocks, shards, table
from feedrate.records.fields import Field, Schema, stored_key
from feedrate.records.spans import SpanFiles
from feedrate.sources.reading import Incoming
from making import MAGIC, class_folders, convert, scan, snapshot, spool, table_of


@pytest.fixture
def mixed(out):
    random = np.random.default_rng(0)
    fields = (
        Field("image", "bytes"),
        Field("label", "int"),
        Field("b", "bytes"),
        Field("t", "text"),
    )
    records = []
    for n in range(40):
        values = {"image": random.bytes(random.integers(3000)), "label": n, "t": "é" * n}
        values["b"] = MAGIC * (n % 9 == 0) * 2 + bytes(n % 2)
        records.append(
            Incoming(f"r{n}", {k: v for k, v in values.items() if random.random() < 0.7})
        )
    return spool(records, Schema(fields), out / "staging", out / "samples.parquet")


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("tar", Options()),
        ("tfrecord", Options("gzip")),
        ("recordio", Options()),
        ("zarr", Options(None, 2000, "zip")),
    ],
)
def test_no_byte_depends_on_blocks_buffers_or_the_kernel(mixed, out, format, options, monkeypatch):
    whole = snapshot(convert(mixed, format, out / "one", options=options))
    monkeypatch.setattr(blocks, "_VALUES", 28)
    monkeypatch.setattr(blocks, "BUFFER_BYTES", 3000)
    assert snapshot(convert(mixed, format, out / "small", options=options)) == whole
    monkeypatch.setattr(SpanFiles, "read_many", lambda *_: 0)  # as when the kernel stops short
    assert snapshot(convert(mixed, format, out / "slow", options=options)) == whole


def test_a_source_on_s3_gives_the_bytes_that_its_folder_gives(source, out, prefix, monkeypatch):
    monkeypatch.setattr(blocks, "BUFFER_BYTES", 3000)
    for name, data in class_folders(source, 20).items():
        store(prefix, name, data)
    here, _ = scan(source, out)
    there = table.Table(here.path, prefix)
    for format, options in (("tar", Options()), ("zarr", Options(None, 3000))):
        one, other = (
            snapshot(convert(own, format, out / name, options=options))
            for name, own in (("here", here), ("there", there))
        )
        assert one == other


@given(st.sampled_from([0, 10**9 - 1]), st.lists(st.integers(0, 8**11 - 1), min_size=2, max_size=2))
def test_headers_made_together_are_those_of_tarfile(first, sizes):
    numbers, endings = range(first, first + 2), np.frombuffer(b"jpg\0webp", "u1").reshape(2, 4)
    made = (
        ustar.Members(ustar.keys_of(np.array(numbers)), endings, np.array(sizes))
        .headers(b"")
        .content
    )
    for row, number, ending, size in zip(made, numbers, ("jpg", "webp"), sizes, strict=True):
        member = tarfile.TarInfo.frombuf(row.tobytes().ljust(512, b"\0"), "ascii", "strict")
        assert (member.name, member.size) == (f"{stored_key(number)}.{ending}", size)


@pytest.mark.parametrize("limit", [None, 1, 300, 1000])
def test_shards_are_cut_alike_wherever_a_row_group_ends(out, limit, monkeypatch):
    sizes = np.random.default_rng(1).integers(200, size=90)
    records = [
        Incoming(f"r{n}", {"x": bytes(sizes[n])}, group=f"g{n**2 // 400}") for n in range(90)
    ]
    plans = []
    for rows in (1000, 7):
        monkeypatch.setattr(table, "ROW_GROUP", rows)
        made = spool(records, Schema((Field("x", "bytes"),)), out / "s", out / f"{rows}.parquet")
        plans.append(shards.plan_shards(made, limit))
    assert plans[0] == plans[1] and len(plans[0]) > 3


def test_a_shard_that_cannot_be_flushed_gets_no_name_and_no_receipt(out, monkeypatch):
    made, fsync = table_of(out, [b"x"] * 50), os.fsync
    conversion = Conversion.prepare(made, "tar", out / "data", out / "work", 1)

    def failing(descriptor):
        if any(out.glob("work/shards/train-000001.json")):
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    with pytest.raises(OSError, match=r"train-000002\.tar"):
        conversion.write_part()
    stems = {path.stem for path in (*out.glob("data/*.*"), *out.glob("work/shards/*"))}
    assert stems == {"train-000000", "train-000001"}


def test_files_that_were_written_are_finished_though_a_later_one_fails(tmp_path):
    with pytest.raises(FeedrateError), BackgroundFlusher():
        store(tmp_path, "first", b"1")
        with storing(tmp_path, "second"):
            raise FeedrateError("the source has changed")
    assert snapshot(tmp_path) == {"first": b"1"}
