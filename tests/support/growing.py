"""Updates a dataset as the pipeline does, and reads it back with each format's own library."""

import random
import subprocess
import warnings
from itertools import count, islice

import feedrate
from feedrate.dataset.convert import Conversion
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.verify import verify
from feedrate.formats.variants import DEFAULTS
from feedrate.records.fields import safe_key
from feedrate.sources.scan import growth
from making import MAGIC, jpeg, scan, write_files


def followed(table, folder):
    finished = (folder / "dataset.json").exists()
    return growth.follow(table, Manifest.load(folder).table, True) if finished else table


def staged(table, format, folder, work, shard_size=None, options=DEFAULTS):
    how = {"options": options, "provenance": {"seed": 0}, "updates": True}
    conversion = Conversion.prepare(table, format, folder, work, shard_size, **how)
    for part in (1, 0):
        conversion.write_part(part, 2)
    conversion.write_indices()
    return conversion


def update(table, format, folder, work, shard_size=None, options=DEFAULTS):
    conversion = staged(followed(table, folder), format, folder, work, shard_size, options)
    conversion.finish()
    return conversion


def ours(folder):
    """Each record by its split and name, with its label's name."""
    found = {}
    for split in Manifest.load(folder).splits:
        dataset = feedrate.open(folder, split)
        found |= {(split, r["name"]): (r["image"], dataset.classes[r["label"]]) for r in dataset}
    return found


def _paths(folder, split, ending):
    return sorted(map(str, folder.glob(f"{safe_key(split)}-*.{ending}")))


def _tar(folder, split):
    import webdataset

    samples = webdataset.WebDataset(_paths(folder, split, "tar"), shardshuffle=False)
    return [(sample["jpg"], int(sample["cls"])) for sample in samples]


def _tfrecord(folder, split):
    import tfrecord

    files = (tfrecord.tfrecord_loader(path, None) for path in _paths(folder, split, "tfrecord"))
    return [(e["image/encoded"], e["image/class/label"].item()) for file in files for e in file]


def _recordio(folder, split):
    from nvidia.dali import Pipeline, fn

    with Pipeline(1, 1, device_id=None) as pipeline:
        index, paths = [f"{folder}/{safe_key(split)}.idx"], _paths(folder, split, "rec")
        how = {"name": "reader", "dont_use_mmap": True}
        pipeline.set_outputs(*fn.readers.mxnet(path=paths, index_path=index, **how))
    pipeline.build()
    runs = (pipeline.run() for _ in range(pipeline.epoch_size("reader")))
    return [(images.at(0).tobytes(), int(labels.at(0).item())) for images, labels in runs]


def _zarr(folder, split):
    import zarr

    with warnings.catch_warnings(action="error"):
        group = zarr.open_group(folder, mode="r")[safe_key(split)]
    data = group["image/data"][:].tobytes()
    columns = zip(*(group[n][:] for n in ("image/start", "image/length", "label")), strict=True)
    return [(data[start : start + size], label) for start, size, label in columns]


def _tiledb(folder, split):
    import tiledb

    with tiledb.open(str(folder / safe_key(split))) as array:
        columns = array[:]
    return [*zip(map(bytes, columns["image"]), columns["label"], strict=True)]


OWN_READERS = {f.__name__[1:]: f for f in (_tar, _tfrecord, _recordio, _zarr, _tiledb)}


def theirs(folder, format, split):
    """Pictures and their labels' names, in stored order."""
    classes = Manifest.load(folder).schema.classes
    return [(image, classes[label]) for image, label in OWN_READERS[format](folder, split)]


PICTURE, SHARD = jpeg(0), 8000


class Source:
    """Class folders in two splits, and what they hold."""

    def __init__(self, root, seed=0, files=60):
        self.root, self.random, self.numbers = root / "source", random.Random(seed), count()
        self.out, self.files = root / "out", {}
        self.add(files, "train", "bdf")
        self.add(files // 6, "val", "bdf")

    def write(self, name):
        tail = self.random.randbytes(self.random.randrange(900)) + MAGIC * self.random.randrange(3)
        self.files |= write_files(self.root, {name: PICTURE + tail})

    def add(self, files, split="train", classes="bdf"):
        for n in islice(self.numbers, files):
            self.write(f"{split}/{classes[n % len(classes)]}/{n}.jpg")

    def remove(self, files):
        for name in self.random.sample(sorted(n for n in self.files if n[0] == "t"), files):
            (self.root / name).unlink()
            del self.files[name]

    def edit(self, files):
        for name in self.random.sample(sorted(self.files), files):
            self.write(name)

    def change(self):
        pick = self.random.choice
        self.add(pick([0, 1, 9]), pick(["train", "train", "val"]), pick(["bdf", "a", "ce"]))
        self.remove(pick([0, 0, 1, 4]))
        self.edit(pick([0, 0, 2]))

    @property
    def records(self):
        return {(n.split("/")[0], n): (data, n.split("/")[1]) for n, data in self.files.items()}

    def table(self):
        return scan(self.root, self.out)[0]

    def update(self, format, options=DEFAULTS, storage=None, shard_size=SHARD):
        self.folder = (storage or self.out / "data") / format
        work = self.out / "work" / format
        return update(self.table(), format, self.folder, work, shard_size, options)

    def assert_current(self, format=""):
        found = ours(self.folder)
        assert found == self.records
        assert not (problems := verify(Manifest.load(self.folder))), problems
        for split in ("train", "val") if format in OWN_READERS else ():
            expected = [record for (own, _), record in found.items() if own == split]
            assert theirs(self.folder, format, split) == expected


def across_an_update(make_loader, command):
    """For `generated.run`: two epochs' pictures and labels. The command runs during the first."""
    batches = iter(loader := make_loader())
    first = [*islice(batches, 2)]
    subprocess.run(command, check=True)
    epochs = ([*first, *batches], [*loader])
    return [
        sorted(
            p for b in own for p in zip(map(bytes, b["image"]), b["label"].tolist(), strict=True)
        )
        for own in epochs
    ]
