"""Writes the sources of the released datasets, and says what each record holds.

It does not import feedrate, so what it says is independent of every release.
Each writer gives `{split: {name: {field: value}}}`.
"""

import gzip
import hashlib
import io
import json
import struct
import tarfile

import numpy as np
import soundfile
from PIL import Image

# 53 is prime, so no number of ranks or batch size divides it. The docs read records 40 to 49.
SPLITS = {"train": range(53), "val": range(53, 64)}
CLASSES = ["ant", "bee", "cat"]
VIDEOS = (7, 5, 4)


def described(value):
    """A form that JSON can hold."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype.name}{list(value.shape)} {described(value.tobytes())}"
    if isinstance(value, bytes | memoryview):
        return f"sha256:{hashlib.sha256(value).hexdigest()[:16]}"
    return value


def _write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _picture(number, size=(48, 36)):
    patches = np.random.default_rng(number).integers(0, 256, (2, 3, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BILINEAR)


def _encoded(number, kind="JPEG", size=(48, 36)):
    _picture(number, size).save(file := io.BytesIO(), kind)
    return file.getvalue()


def _npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def images(folder):
    records = {split: {} for split in SPLITS}
    for split, numbers in SPLITS.items():
        for n in numbers:
            name = f"{split}/{CLASSES[n % 3]}/{n} é.{'png' if n == 5 else 'jpg'}"
            data = _encoded(n, "PNG" if n == 5 else "JPEG")
            if n == 7:  # RecordIO must cut this one at its magic number
                data = data.ljust(1000, b"\0") + struct.pack("<I", 0xCED7230A)
            _write(folder / name, data)
            records[split][name] = {"image": data, "label": n % 3}
    return records


def arrays(folder):
    numbers = np.arange(64)
    columns = {
        "image": np.stack([np.asarray(_picture(n, (7, 7)).convert("L")) for n in numbers])
        .repeat(4, axis=1)
        .repeat(4, axis=2),
        "depth": (np.arange(64 * 30).reshape(64, 5, 6) / 8).astype(np.float16),
        "colour": (np.arange(64 * 12).reshape(64, 2, 2, 3) % 251).astype(np.uint8),
        "weight": numbers / 4,
        "label": numbers % 3,
    }
    columns["image"][9] = 0
    folder.mkdir(parents=True)
    records = {}
    for split, own in SPLITS.items():
        np.savez(folder / f"{split}.npz", **{key: rows[own] for key, rows in columns.items()})
        records[split] = {
            f"{split}.npz/image[{row}]": {
                key: rows[n] if rows.ndim > 1 else rows[n].item() for key, rows in columns.items()
            }
            for row, n in enumerate(own)
        }
    return records


def clips(folder):
    """An annotation JSON of videos. A video's last frame has no flow."""
    records, videos = {}, {}
    for video, length in enumerate(VIDEOS):
        videos[f"P{video}"] = []
        for frame in range(length):
            n = 10 * video + frame
            values = {"image_left": _encoded(n, "PNG", (16, 12))}
            values["depth_left"] = _npy(np.arange(192, dtype=np.float32).reshape(12, 16) + n)
            if frame + 1 < length:
                values["flow_flow"] = _npy(np.full((12, 16, 2), (n, -0.5), np.float32))
            paths = {}
            for key, data in values.items():
                ending = "png" if key == "image_left" else "npy"
                paths[f"{key}_rel_path"] = f"P{video}/{key}/{frame:06d}.{ending}"
                _write(folder / paths[f"{key}_rel_path"], data)
            videos[f"P{video}"].append(paths)
            records[f"P{video}/{frame:06d}"] = values
    _write(folder / "train_ann.json", json.dumps({"type": "video", "ann": videos}).encode())
    return {"train": records}


def audio(folder):
    records = {}
    for n in range(9):
        kind, file = ("WAV", "FLAC")[n % 2], io.BytesIO()
        soundfile.write(file, np.sin(np.arange(400) * (n + 1) / 20) / 2, 8000, format=kind)
        name = f"{CLASSES[n % 3]}/{n}.{kind.lower()}"
        _write(folder / name, file.getvalue())
        records[name] = {"audio": file.getvalue(), "label": n % 3}
    return {"train": records}


def coco(folder):
    records, entries, annotations = {}, [], []
    for n in range(9):
        _write(folder / f"train2017/{n}.jpg", _encoded(n))
        entries.append({"id": 100 + n, "file_name": f"{n}.jpg", "width": 48, "height": 36})
        boxes = [[2 + n, 3 + k, 20, 10.5] for k in range(n % 3)]
        own = [
            {"id": 10 * n + k, "image_id": 100 + n, "category_id": 1 + k, "bbox": box, "iscrowd": k}
            for k, box in enumerate(boxes)
        ]
        annotations += own
        records[f"train2017/{n}.jpg"] = {
            "image": _encoded(n),
            "boxes": np.array(boxes, np.float32).reshape(-1, 4),
            "classes": np.arange(1, 1 + len(boxes)),
            "crowd": np.arange(len(boxes), dtype=np.uint8),
            "annotations": json.dumps(own, separators=(",", ":")).encode(),
            "image_id": 100 + n,
        }
    categories = [{"id": 1, "name": "ant"}, {"id": 2, "name": "bee"}]
    document = {"images": entries, "annotations": annotations, "categories": categories}
    _write(folder / "annotations/instances_train2017.json", json.dumps(document).encode())
    return {"train": records}


def _shards(folder, ending, pack, record_name):
    records = {split: {} for split in SPLITS}
    for stem, numbers in {"train-0": range(6), "train-1": range(6, 11), "val-0": (53, 54)}.items():
        _write(folder / f"{stem}.{ending}", pack(numbers))
        for place, n in enumerate(numbers):
            name = f"{stem}.{ending}" + record_name.format(n=n, place=place)
            records[stem[:-2]][name] = {"image": _encoded(n), "label": n % 3}
    return records


def _tar(numbers):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for n in numbers:
            for ending, data in (("jpg", _encoded(n)), ("cls", b"%d" % (n % 3))):
                member = tarfile.TarInfo(f"{n}.{ending}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return file.getvalue()


def _tfrecord(numbers):
    from tfrecord import TFRecordWriter

    pieces = []
    for n in numbers:
        features = {"image/encoded": (_encoded(n), "byte"), "image/class/label": (n % 3, "int")}
        example = TFRecordWriter.serialize_tf_example(features)
        for part in (struct.pack("<Q", len(example)), example):
            pieces += [part, TFRecordWriter.masked_crc(part)]
    return b"".join(pieces)


def _recordio(numbers):
    pieces = []
    for place, n in enumerate(numbers):
        data = struct.pack("<IfQQ", 0, n % 3, place, 0) + _encoded(n)
        pieces += [struct.pack("<II", 0xCED7230A, len(data)), data, bytes(-len(data) % 4)]
    return b"".join(pieces)


def tar(folder):
    return _shards(folder, "tar", _tar, "/{n}")


def tar_gzip(folder):
    return _shards(folder, "tar.gz", lambda numbers: gzip.compress(_tar(numbers), mtime=0), "/{n}")


def tfrecord(folder):
    return _shards(folder, "tfrecord", _tfrecord, "#{place}")


def recordio(folder):
    return _shards(folder, "rec", _recordio, "#{place}")


WRITERS = (images, arrays, clips, audio, coco, tar, tar_gzip, tfrecord, recordio)
