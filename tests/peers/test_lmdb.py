import json
import struct

import conforming
import feedrate
import making
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming


def _pairs(_, folder):
    import lmdb

    with lmdb.open(str(folder), readonly=True, lock=False) as environment:
        return [*environment.begin().cursor()]


def test_records_lie_as_the_module_says(out):
    plugin = conforming.installed("lmdb")
    schema = Schema((Field("blob", "bytes"), Field("note", "text", optional=True)))
    records = [Incoming("a", {"blob": b"xyz", "note": "é"}), Incoming("b", {"blob": b"q"})]
    table = making.spool(records, schema, out / "staging", out / "table")
    (listing,) = making.convert(table, "lmdb", out).glob("*/fields.json")
    assert [field["name"] for field in json.loads(listing.read_text())] == ["blob", "note"]
    keys, values = zip(*conforming.call(plugin, _pairs, listing.parent), strict=True)
    assert keys == (bytes(8), bytes(7) + b"\1")
    both, one = struct.pack("<2q", 3, 2) + "xyzé".encode(), struct.pack("<2q", 1, -1) + b"q"
    assert {*values} == {both, one}


def _side_by_side(_, folder):
    loaders = [
        feedrate.plugin_loader(folder, "torch", workload="raw", settings={"workers": workers})
        for workers in (0, 0, 1)
    ]
    return [sorted(n for batch in own for n in batch["index"].tolist()) for own in loaders]


def test_one_program_can_have_several_loaders_of_a_split(out):
    plugin = conforming.installed("lmdb")
    folder = making.convert(making.table_of(out, [b"%d" % n for n in range(20)]), "lmdb", out)
    assert conforming.call(plugin, _side_by_side, folder) == [[*range(20)]] * 3
