"""The steps of `check-frameworks`. Each runs in another environment, so imports are local."""

from __future__ import annotations

import hashlib
import json
import sys
from pathlib import Path

MAGIC = bytes.fromhex("0a23d7ce")
AWKWARD = [b"", b"NULs\0\0", MAGIC + b"first", b"1234" + MAGIC + b"!", b"1234" + MAGIC + MAGIC]


def digest(data: bytes, label: float) -> list[object]:
    return [hashlib.sha256(data).hexdigest(), int(label)]


def compare(who: str, found: list[list[object]], scratch: Path) -> None:
    expected = json.loads((scratch / "expected.json").read_text())
    if found != expected:
        sys.exit(f"{who}: the {len(found)} records differ from the {len(expected)} in the source")
    print(f"{who}: {len(found)} records match, byte for byte, with their labels")


def write(scratch: Path, images: str | None = None) -> None:
    from feedrate.dataset.convert import Conversion
    from feedrate.records.fields import Field, Schema
    from feedrate.sources import demo
    from feedrate.sources.reading import Incoming, Reading
    from feedrate.sources.scan.list_records import list_records
    from feedrate.sources.scan.parts import join_parts

    if images:
        pictures = [path.read_bytes() for path in sorted(Path(images).rglob("*.[jJ][pP]*[gG]"))]
    else:
        pictures = [demo.picture(0, number) for number in range(40)]
    payloads = AWKWARD + pictures
    records = (Incoming(str(n), {"image": data, "label": n - 1}) for n, data in enumerate(payloads))
    schema = Schema((Field("image", "bytes", media=("jpeg",)), Field("label", "int")))
    outputs = (scratch / "samples.parquet", scratch / "skipped.csv")
    inventory = list_records(records, Reading(scratch, schema=schema), scratch)
    table = join_parts(inventory, 0, *outputs).table
    for name in ("tfrecord", "recordio"):
        conversion = Conversion.prepare(table, name, scratch / name, scratch / "work" / name)
        conversion.write_part()
        conversion.write_indices()
        conversion.finish()
    expected = [digest(payloads[int(name)], int(name) - 1) for name in table.column("name")]
    (scratch / "expected.json").write_text(json.dumps(expected))


def tensorflow(scratch: Path) -> None:
    import tensorflow as tf

    paths = sorted(map(str, scratch.glob("tfrecord/*.tfrecord")))
    features = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }
    examples = [tf.io.parse_single_example(r, features) for r in tf.data.TFRecordDataset(paths)]
    found = [digest(*(example[name].numpy() for name in features)) for example in examples]
    compare(f"TensorFlow {tf.__version__}", found, scratch)

    damaged = bytearray(Path(paths[0]).read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (scratch / "damaged").write_bytes(damaged)
    try:
        list(tf.data.TFRecordDataset(str(scratch / "damaged")))
    except tf.errors.DataLossError:
        print("TensorFlow refuses a copy with one bit flipped, so it did check our CRCs")
    else:
        sys.exit("TensorFlow took a damaged shard, so this run proves nothing about CRCs")


def mxnet(scratch: Path) -> None:
    import mxnet as mx

    found = []
    theirs = mx.recordio.MXRecordIO(str(scratch / "theirs.rec"), "w")
    for path in sorted(scratch.glob("recordio/*.rec")):
        shard = mx.recordio.MXIndexedRecordIO(str(path.with_suffix(".idx")), str(path), "r")
        for key in shard.keys:
            header, data = mx.recordio.unpack(shard.read_idx(key))
            found.append(digest(data, header.label))
            theirs.write(mx.recordio.pack(header, data))
    theirs.close()
    compare(f"MXNet {mx.__version__}", found, scratch)


def read_theirs(scratch: Path) -> None:
    from dataclasses import replace

    from feedrate.dataset.manifest import Manifest
    from feedrate.formats import recordio

    manifest = Manifest.load(scratch / "recordio")
    ours = b"".join(path.read_bytes() for path in sorted(scratch.glob("recordio/*.rec")))
    if (scratch / "theirs.rec").read_bytes() != ours:
        sys.exit("MXNet wrote other bytes than we did for the same records")
    shard = replace(manifest.shards[0], name="theirs")
    records = recordio.read_shard(replace(manifest, folder=scratch), shard)
    compare("feedrate, on MXNet's file", [digest(r["image"], r["label"]) for r in records], scratch)


if __name__ == "__main__":
    step = {"write": write, "tensorflow": tensorflow, "mxnet": mxnet, "read-theirs": read_theirs}
    step[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
