import conforming
import making
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming


def test_empty_values_stay_apart_from_absent_ones(out):
    plugin = conforming.installed("deeplake")
    columns = {
        Field("always", "bytes"): [b"", b"a", b""],
        Field("blob", "bytes", optional=True): [b"", None, b"b"],
        Field("note", "text", optional=True): [None, "", "c"],
        Field("label", "int", optional=True): [0, 1, None],
        Field("real", "float", optional=True): [-0.0, None, float("nan")],
    }
    records = [
        Incoming(f"r{n}", {f.name: own[n] for f, own in columns.items() if own[n] is not None})
        for n in range(3)
    ]
    table = making.spool(records, Schema((*columns,)), out / "staging", out / "table")
    folder = making.convert(table, "deeplake", out)  # which reads every value back
    outcome = conforming.check(conforming.subject(folder, plugin, "raw"))
    assert outcome.status == "ok", outcome.reason
