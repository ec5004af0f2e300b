"""Builds shards as other tools write them."""

import io
import struct
import tarfile

import google_crc32c

from making import MAGIC, convert


def tar_bytes(members, format=tarfile.PAX_FORMAT, mode="w"):
    """`members` has pairs of a name and its bytes, or of a name and (type, target)."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=format) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            member = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                member.type, member.linkname = data
                tar.addfile(member)
            else:
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def crc(data):
    value = google_crc32c.value(data)
    return struct.pack("<I", ((value >> 15 | value << 17) + 0xA282EAD8) % 2**32)


def framed(records):
    heads = (struct.pack("<Q", len(data)) for data in records)
    return b"".join(h + crc(h) + data + crc(data) for h, data in zip(heads, records, strict=True))


def _fill(feature, values):
    values = values if isinstance(values, list) else [values]
    feature.SetInParent()
    if values:
        kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(values[0])]
        getattr(feature, kind).value.extend(values)


def example(features, lists=None):
    from tfrecord import example_pb2

    message = example_pb2.SequenceExample()
    for name, values in features.items():
        _fill(message.context.feature[name], values)
    for name, steps in (lists or {}).items():
        message.feature_lists.feature_list[name].SetInParent()
        for values in steps:
            _fill(message.feature_lists.feature_list[name].feature.add(), values)
    return message.SerializeToString(deterministic=True)


def tfrecord_bytes(records):
    return framed([example(features) for features in records])


def packed(label, payload, id=0):
    if isinstance(label, list):
        return struct.pack(f"<IfQQ{len(label)}f", len(label), 0, id, 0, *label) + payload
    return struct.pack("<IfQQ", 0, label, id, 0) + payload


def rec_frames(records):
    out = b""
    for data in records:
        cuts = [at for at in range(0, len(data), 4) if data[at : at + 4] == MAGIC]
        kinds = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
        for kind, before, stop in zip(kinds, [-4, *cuts], [*cuts, len(data)], strict=True):
            out += (
                MAGIC + struct.pack("<I", kind << 29 | stop - before - 4) + data[before + 4 : stop]
            )
        out += bytes(-len(data) % 4)
    return out


def rec_bytes(samples):
    return rec_frames([packed(label, data, n) for n, (label, data) in enumerate(samples)])


def standing(kind, path, out, limit=None, **options):
    """The folder of the format `existing`."""
    from feedrate.records.table import Table
    from feedrate.sources.kinds.shards.in_place import table_in_place
    from feedrate.sources.reading import Reading

    table_in_place(kind, Reading(path, options), out / "standing", limit)
    return convert(Table(out / "standing/samples.parquet"), "existing", out, shard_size=1)


def through_dali(count, outputs):
    """`outputs` gets DALI's readers. Gives a tuple of bytes for each sample."""
    import numpy as np
    import pytest

    dali = pytest.importorskip("nvidia.dali")
    with dali.Pipeline(count, 1, device_id=None) as pipeline:
        found = outputs(dali.fn.readers)
        pipeline.set_outputs(*(found if isinstance(found, list) else [found]))
    columns = [[np.array(tensor).tobytes() for tensor in output] for output in pipeline.run()]
    assert [meta["epoch_size"] for meta in pipeline.reader_meta().values()] == [count]
    return [*zip(*columns, strict=True)]
