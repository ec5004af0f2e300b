"""Builds the inputs of tests: pictures, source folders, tables and converted datasets."""

import csv
import io
import shutil
from pathlib import Path

import pytest

import feedrate
from examples.pictures import jpeg
from examples.pictures import picture as picture
from feedrate.dataset.convert import Conversion
from feedrate.formats import default_formats
from feedrate.formats.variants import DEFAULTS
from feedrate.records.fields import Field, Schema
from feedrate.sources import kinds
from feedrate.sources.reading import Incoming, Reading
from feedrate.sources.scan.list_folder import list_folder
from feedrate.sources.scan.list_records import list_records
from feedrate.sources.scan.parts import join_parts
from feedrate.sources.scan.skipped import DEFAULT_POLICY, Policy

FORMATS = default_formats()
ROOT = Path(__file__).parents[2]
MAGIC = bytes.fromhex("0a23d7ce")


def public_data(name):
    folder = ROOT.parent / "shared" / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the public test data is not at {folder}")
    return folder


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_files(root, files):
    """`files` is a dict of contents, or a list of names that each get a picture of their own."""
    if not isinstance(files, dict):
        files = {name: jpeg(seed) for seed, name in enumerate(files)}
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return files


def class_folders(root, count, classes=3):
    """Sorted by class, as such folders are."""
    return write_files(root, [f"class{n * classes // count}/{n:04d}.jpg" for n in range(count)])


def scan(source, out, on_bad_sample="skip", max_bad_percent=1.0, threads=1, **options):
    """Scan a plain folder of images."""
    work, policy = out / ".scan", Policy(on_bad_sample, max_bad_percent)
    try:
        inventory = list_folder(source, work, **options)
        where = (out / "samples.parquet", out / "skipped.csv")
        found = join_parts(inventory, 0, *where, policy, threads)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    return found.table, found


def scan_records(items, reading, work, table, skipped_csv, policy=DEFAULT_POLICY, threads=1, **how):
    inventory = list_records(items, reading, work, policy=policy, **how)
    return join_parts(inventory, 0, table, skipped_csv, policy, threads)


def spool(records, schema, staging, table):
    reading = Reading(staging, schema=schema)
    return scan_records(records, reading, staging, table, staging / "skipped.csv").table


def take(path, out, kind="auto", limit=None, seed=0, on_bad_sample="skip", **options):
    """Scan a source of any kind. Gives the table, the reader's findings and the counts."""
    policy = Policy(on_bad_sample, options.pop("max_bad_percent", 1))
    reading, work = Reading(path, options), out / "work/scan"
    inventory = kinds.list_source(kind, reading, work, seed=seed, limit=limit, policy=policy)
    result = join_parts(inventory, 0, out / "samples.parquet", out / "skipped.csv", policy)
    return result.table, reading, result


def records(table):
    """By name: each record's split and values, as `feedrate.open` would give them."""
    payloads = {field.name: field for field in table.schema.payloads}
    return {
        row.name: {"split": row.split}
        | {k: payloads[k].from_bytes(v) if k in payloads else v for k, v in record.items()}
        for row, record in table.records(0, len(table))
    }


def skipped(out):
    with open(out / "skipped.csv", newline="", encoding="utf-8") as file:
        return {row["name"]: row["reason"] for row in csv.DictReader(file)}


def table_of(out, payloads, labels=None):
    """A table of any bytes as "images"."""
    fields = [Field("image", "bytes", media=("jpeg",))] + (
        [Field("label", "int")] if labels else []
    )
    records = (
        Incoming(f"r{n}", {"image": data} | ({"label": labels[n]} if labels else {}))
        for n, data in enumerate(payloads)
    )
    return spool(records, Schema(tuple(fields)), out / "staging", out / "samples.parquet")


def convert(table, format, out, shard_size=None, parts=2, options=DEFAULTS, storage=None):
    folder, work = (storage or out / "data") / format, out / "work" / format
    conversion = Conversion.prepare(table, format, folder, work, shard_size, options)
    for part in reversed(range(parts)):
        conversion.write_part(part, parts)
    conversion.write_indices()
    conversion.finish()
    return folder


def contents(folder, split=None):
    return {r["name"]: (r["image"], r.get("label")) for r in feedrate.open(folder, split)}


def assert_whole(table, out, expected):
    """Every format holds every sample, byte for byte, with its label."""
    for format in FORMATS:
        assert contents(convert(table, format, out)) == expected, format


def snapshot(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
