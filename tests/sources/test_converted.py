"""A dataset that feedrate wrote is a source for every format."""

from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given, settings

import feedrate
from examples import clips, coco
from feedrate.errors import FeedrateError
from feedrate.formats.variants import Options
from feedrate.records.fields import Field, Schema
from feedrate.records.table import STAGED, Origin
from feedrate.sources.reading import Blob, Incoming
from making import (
    FORMATS,
    class_folders,
    convert,
    jpeg,
    records,
    scan,
    skipped,
    spool,
    table_of,
    take,
)
from schemas import comparable, datasets

PAIRS = [*product(FORMATS, repeat=2)]


def described(table):
    """All that a table says, apart from where the bytes are and the order of the groups."""

    def plain(row):
        values = row.values.items()
        return row.name, {k: v[2:] if isinstance(v, Origin) else comparable(v) for k, v in values}

    groups = groupby(table.rows(), lambda row: (row.split, row.group))
    found = [(split, [*map(plain, rows)]) for (split, _), rows in groups]
    return table.schema, sorted(found, key=lambda group: group[1][0][0])


@pytest.fixture(scope="module")
def drawn():
    """The richest of many, one for each pair. Hypothesis would start every pair on the simplest."""
    pool = []

    @settings(max_examples=3 * len(PAIRS))
    @given(datasets())
    def collect(dataset):
        pool.append(dataset)

    collect()
    pool.sort(key=lambda dataset: -len(dataset[0].payloads) * min(len(dataset[1]), 3))
    return dict(zip(PAIRS, pool, strict=False))


@pytest.mark.slow
@pytest.mark.parametrize(("one", "other"), PAIRS)
def test_any_records_go_through_two_formats_and_back_unchanged(drawn, out, one, other):
    schema, given = drawn[one, other]
    for record in given:  # RecordIO holds a label as a float32
        if schema.label and "label" in record.values:
            record.values["label"] %= 1000
    first = table = spool(given, schema, out / "staging", out / "samples.parquet")
    for step, format in enumerate((one, other)):
        table = take(convert(table, format, out / f"copy{step}", 700, 1), out / f"scan{step}")[0]
        assert described(table) == described(first)
    back = convert(table, one, out / "back", parts=1)
    assert {
        (split.name, record.pop("name")): {key: comparable(v) for key, v in record.items()}
        for split in table.splits
        for record in feedrate.open(back, split.name)
    } == {(r.split, r.name): {key: comparable(v) for key, v in r.values.items()} for r in given}


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("tar", Options("gzip")),
        ("tfrecord", Options("gzip")),
        ("zarr", Options("zstd", store="sharded")),
        ("zarr", Options(store="zip")),
        ("tiledb", Options("lz4")),
    ],
)
def test_a_variant_keeps_classes_and_each_values_media_type(out, format, options, monkeypatch):
    monkeypatch.setattr("feedrate.sources.kinds.converted._RECORDS_AT_ONCE", 4)
    fields = (
        Field("data", "bytes"),
        Field("label", "int"),
        Field("xy", "array", (), "int16", (2,)),
    )
    given = [
        Incoming(f"r{n}", {"data": Blob(b"%d" % n, media=media), "label": n % 3, "xy": xy})
        for n, media in enumerate(["json", "txt.gz", "bin"] * 4)
        for xy in [np.array([n, -n], np.int16) if n % 5 else None]
    ]
    first = spool(given, Schema(fields, ("a", "", "c")), out, out / "samples.parquet")
    table = take(convert(first, format, out, options=options) / "dataset.json", out / "again")[0]
    assert described(table) == described(first)
    assert table.schema.classes == ("a", "", "c")
    assert table.schema.main.media == ("bin", "json", "txt.gz")
    assert not skipped(out / "again")


@pytest.mark.parametrize(("example", "format"), [(coco, "files"), (clips, "tar")])
def test_boxes_and_clips_stay_what_they_are(source, out, example, format):
    example.make(source)
    first = take(source, out)[0]
    table = take(convert(first, format, out), out / "again")[0]
    assert table.schema.content and described(table) == described(first)


def test_bytes_with_a_span_stay_in_place_and_the_order_is_kept(source, out):
    class_folders(source, 9)
    first, _ = scan(source, out)
    folder = convert(first, "tar", out)
    (folder / "notes.txt").write_text("mine")
    table, reading, _ = take(folder, out / "again")
    assert reading.found == "a tar dataset of 9 records that feedrate wrote"
    assert [*table.column("name")] == [*first.column("name")]
    assert STAGED not in table.column("image.path") and not table.staging.stat().st_size
    assert skipped(out / "again") == {"notes.txt": "not a part of the tar dataset"}


@pytest.mark.parametrize("victim", ["train-000000.tar", "_feedrate/samples.parquet"])
def test_a_damaged_dataset_is_refused_by_name(out, victim):
    folder = convert(table_of(out, [jpeg(0)]), "tar", out)
    data = bytearray((folder / victim).read_bytes())
    data[max(data.find(jpeg(0)), 0) + 100] ^= 1
    (folder / victim).write_bytes(data)
    with pytest.raises(FeedrateError, match=f"{victim}.*feedrate verify"):
        take(folder, out / "again")


def test_a_transform_gets_arrays_and_not_their_files(out):
    given = [Incoming(f"r{n}", {"row": np.arange(n)}) for n in range(4)]
    first = spool(given, Schema((Field("row", "array"),)), out, out / "samples.parquet")
    (out / "doubling.py").write_text("def double(r):\n    return {'row': 2 * r['row']}\n")
    chain = (f"{out}/doubling.py:double",)
    table = take(convert(first, "tar", out), out / "again", transforms=chain)[0]
    assert records(table)["r3"]["row"].tolist() == [0, 2, 4]
    assert table.schema == first.schema
