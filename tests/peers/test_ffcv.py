import errno
import resource
import signal
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image

import conforming
import feedrate
import making
from crops import random_crop
from feedrate.adapters.plugin.task import plugins_task
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.formats.plugin import records as plugged_records
from feedrate.plugins import picture
from feedrate.records.fields import Field, Schema
from feedrate.records.shards import Shard
from feedrate.sources.reading import Incoming


@pytest.fixture
def plugin():
    return conforming.installed("ffcv")


def assert_passes(folder, plugin, workload):
    outcome = conforming.check(conforming.subject(folder, plugin, workload, cores=1))
    assert outcome.status == "ok", outcome.reason


def _by_ffcv_alone(_, file):
    from ffcv.loader import Loader

    loader = Loader(str(file), 8, 1, drop_last=False, pipelines={"image@": None})
    pictures = np.concatenate([batch[0].numpy().copy() for batch in loader])
    return pictures, loader.reader.metadata["f0"]["mode"].tolist()


def test_a_few_odd_images_are_pixels_to_plain_ffcv_and_keep_their_files(plugin, out):
    image, upside_down = making.picture(0, (64, 48)), Image.Exif()
    upside_down[0x0112] = 3
    odd = [making.encoded(image, exif=upside_down), making.encoded(image.convert("CMYK"))]
    files = [*odd, *(making.encoded(making.picture(n, (64, 48))) for n in range(60))]
    folder = making.convert(making.table_of(out, files, [*range(62)]), "ffcv", out)
    (file,) = folder.glob("*/data.beton")
    stored = file.read_bytes()
    assert all(data in stored for data in files)
    pictures, as_pixels = conforming.call(plugin, _by_ffcv_alone, file)
    places = Dataset(Manifest.load(folder), "train").labels.argsort()  # the stored order is mixed
    assert [as_pixels[place] for place in places] == [1, 1] + [0] * 60
    assert np.array_equal(pictures[places[:2]], [*map(picture, odd)])
    assert_passes(folder, plugin, "raw")


def test_images_larger_than_a_page_and_one_pixel_high_are_cropped(plugin, out):
    images = [making.picture(0, size) for size in ((1200, 800), (10, 1), (1, 1))]
    files = [making.encoded(image, "PPM") for image in images]
    folder = making.convert(making.table_of(out, files), "ffcv", out)
    manifest = Manifest.load(folder)
    assert Dataset(manifest, manifest.find_split(None)).pixel_checksums.all()
    assert_passes(folder, plugin, "eval")


def test_long_names_and_arrays_that_numba_cannot_hold_are_delivered(plugin, out):
    forms = [("?", (2,)), ("<u2", (2, 3)), ("<c8", (1,)), ("<f2", (3,)), ("<i8", ()), ("u1", (0,))]
    fields = [
        Field(f"names_that_start_alike_{n}", "array", dtype=dtype, shape=shape)
        for n, (dtype, shape) in enumerate(forms)
    ]
    records = (
        Incoming(f"r{n}", {field.name: np.full(field.shape, n, field.dtype) for field in fields})
        for n in range(10)
    )
    table = making.spool(records, Schema((*fields,)), out / "staging", out / "table")
    assert_passes(making.convert(table, "ffcv", out), plugin, "train")


def _task(one, **how):
    return plugins_task(one.task(**how), Path(), None)


def _crops(plugin, one):
    loader = plugin.module.loader(_task(one, proof=True))
    return np.concatenate([batch["crop"] for _ in range(60) for batch in loader])


def test_crops_are_drawn_as_the_workload_draws_them(plugin, out):
    files = [making.encoded(making.picture(n, (120, 70))) for n in range(50)]
    folder = making.convert(making.table_of(out, files), "ffcv", out)
    drawn = conforming.call(plugin, _crops, conforming.subject(folder, plugin, "train"))
    random = Random(0)
    expected = np.array([random_crop(random.random, 120, 70) for _ in range(30_000)])
    for ours, theirs in zip(expected.T, drawn.T, strict=True):
        gaps = [abs((ours <= value).mean() - (theirs <= value).mean()) for value in range(121)]
        assert max(gaps) < 0.06  # by chance, less than once in 10 million


def _after_preparing(plugin, one):
    from numba.core import event

    plugin.module.prepare(task := _task(one))
    mapped = "data.beton" in Path("/proc/self/maps").read_text()
    with event.install_recorder("numba:compile") as compilations:
        held = [*plugin.module.loader(task)]
    return mapped, len(compilations.buffer), [bytes(d) for batch in held for d in batch["image"]]


@pytest.mark.parametrize("os_cache", [True, False])
def test_preparing_leaves_nothing_to_compile_and_keeps_no_data(plugin, out, os_cache):
    files = [making.jpeg(n) for n in range(70)]
    folder = making.convert(making.table_of(out, files), "ffcv", out)
    one = conforming.subject(folder, plugin, "raw", settings={"os_cache": os_cache})
    mapped, compilations, held = conforming.call(plugin, _after_preparing, one)
    assert (mapped, compilations, sorted(held)) == (False, 0, sorted(files))


def _after_a_break(_, folder):
    loader = feedrate.plugin_loader(folder, "torch", workload="raw", batch_size=2)
    first = next(iter(loader))
    before = [*map(bytes, first["blob"])]
    indices = sorted(n for batch in loader for n in batch["index"].tolist())
    return indices, before == [*map(bytes, first["blob"])]


def blobs(out, count):
    records = (Incoming(f"r{n}", {"blob": bytes([n]) * 100_000}) for n in range(count))
    return making.spool(records, Schema((Field("blob", "bytes"),)), out / "staging", out / "table")


def test_an_epoch_can_be_left_and_its_batch_kept(plugin, out):
    folder = making.convert(blobs(out, 40), "ffcv", out)
    assert conforming.call(plugin, _after_a_break, folder) == ([*range(40)], True)


def _write_without_room(plugin, records, folder):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    plugin.module.write(records, folder)


def test_a_write_that_fails_ends_with_its_error(plugin, out):
    table = blobs(out, 3)
    shards = [Shard(0, "only", table.splits[0].name, 0, 3)]
    records = plugged_records.records_of(table, shards, {"blob": False})
    with pytest.raises(OSError) as failure:
        conforming.call(plugin, _write_without_room, records, out)
    assert failure.value.errno == errno.EFBIG
