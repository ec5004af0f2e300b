"""The C kernels against their twins in Python, and a machine that has none."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import feedrate
from feedrate import native
from feedrate.bench.pixels import likeness
from feedrate.native import build
from feedrate.records.fields import Field
from feedrate.workloads import crops, image, turbo
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.dice import Dice
from feedrate.workloads.pictures import Pictures
from feedrate.workloads.raw import Blobs
from feedrate.workloads.work import Undecodable, Work
from making import ROOT, encoded, jpeg

FIELDS = (Field("image", "bytes", media=("jpeg",)),)
WORK = Work(FIELDS, 0, Pictures(FIELDS, scaled=True))


def noise(size, orientation=1, mode="RGB", **options):
    """A shift by one pixel would spoil it, which a smooth picture would hide."""
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(Image.fromarray(pixels).convert(mode), exif=exif, **options)


def made(files, keys=None, postpone=0):
    out = np.zeros((len(files), *image.SHAPE), np.uint8)
    keys = None if keys is None else np.array(keys, np.uint64)
    return turbo.make(Blobs.of(files), keys, True, out, postpone).plans, out


def by_pillow(data, key):
    out = Assembly(1)
    dice = Dice(None if key is None else np.array([key], np.uint64))
    (crop,) = WORK.run([[data]], 0, dice.__call__, out)
    return crop, out.rows("image", image.SHAPE, np.uint8)[0]


def test_every_kernel_is_built():
    assert all(map(native.load, build.names())) and turbo.available()


@settings(max_examples=120)
@given(
    st.tuples(*[st.integers(1, 40) | st.integers(200, 1100)] * 2),
    st.integers(0, 9),
    st.sampled_from(["RGB", "L"]),
    st.fixed_dictionaries(
        {
            "subsampling": st.integers(0, 2),
            "progressive": st.booleans(),
            "restart_marker_blocks": st.sampled_from([0, 3]),
        }
    ),
    st.none() | st.integers(0, 2**64 - 1),
)
def test_the_kernel_takes_pillows_crop_and_gives_its_pixels(size, orientation, mode, options, key):
    data = noise(size, orientation, mode, quality=40, **options)
    (plan,), (pixels,) = made([data], None if key is None else [key])
    crop, expected = by_pillow(data, key)
    assert (plan["state"], tuple(plan["crop"])) == (turbo.MADE, crop)
    assert np.abs(pixels.astype(int) - expected).max() <= 2


@settings(max_examples=120)
@given(
    st.tuples(*[st.integers(1, 40) | st.integers(200, 1100)] * 2),
    st.none() | st.integers(0, 2**64 - 1),
)
def test_stored_pixels_are_cropped_alike_and_never_left_for_a_gpu(size, key):
    data = noise(size, kind="PPM")
    (plan,), (pixels,) = made([data], None if key is None else [key], postpone=1)
    crop, expected = by_pillow(data, key)
    assert (plan["state"], tuple(plan["crop"])) == (turbo.MADE, crop)
    assert np.abs(pixels.astype(int) - expected).max() <= 2


def test_any_other_ppm_is_left_for_pillow():
    whole = noise((12, 10), kind="PPM")
    changes = [(b"P6", b"P5"), (b"255", b"254"), (b"12 ", b"#\n12 "), (b"12 10", b"0 120")]
    others = [whole.replace(*change, 1) for change in changes] + [whole + b"\0"]
    others += [whole[:end] for end in (*range(16), -1)]
    plans, out = made([*others, whole])
    assert plans["state"].tolist() == [turbo.REFUSED] * len(others) + [turbo.MADE]
    assert not out[:-1].any()


FENCED = """
import ctypes, mmap
import numpy as np
from feedrate.workloads import image, turbo
from feedrate.workloads.raw import Blobs

memory = np.frombuffer(mmap.mmap(-1, 1 << 20), np.uint8)
room, fence = memory[: -mmap.PAGESIZE], memory[-mmap.PAGESIZE :]
assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), len(fence), 0)
for width, height in ((1, 1), (1, 50), (3, 4), (30, 30), (300, 2)):
    data = b"P6\\n%d %d\\n255\\n" % (width, height) + bytes(3 * width * height)
    room[-len(data) :] = np.frombuffer(data, np.uint8)
    files, out = Blobs(room[-len(data) :], np.array([len(data)])), np.empty((1, *image.SHAPE), "u1")
    for key in np.arange(60, dtype=np.uint64):
        assert turbo.make(files, key[None], True, out).plans["state"] == turbo.MADE
"""


def test_nothing_is_read_past_the_last_of_the_stored_pixels():
    subprocess.run([sys.executable, "-c", FENCED], check=True)


def test_a_large_picture_is_shrunk_as_pillow_shrinks_it():
    files = [noise((4100, 2300), turn, quality=10) for turn in (1, 6)]
    for data, key in zip(files * 2, (None, None, 5, 6), strict=True):
        assert likeness(made([data], key and [key])[1][0], by_pillow(data, key)[1]) > 50


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), max_size=4), st.booleans())
def test_a_damaged_jpeg_leaves_its_neighbours_alone(changes, progressive):
    sound = noise((48, 40), 6, progressive=progressive)
    damaged = bytearray(sound)
    for place, value in changes:
        damaged[place] = value
    plans, out = made([sound, bytes(damaged), None, b"", sound], [1] * 5)
    assert np.array_equal(out[0], out[4]) and not out[2:4].any()
    assert plans["state"][[0, 2, 3, 4]].tolist() == [1, 0, 0, 1]


def test_a_jpeg_that_is_cut_short_raises_wherever_its_crop_lies():
    data = noise((64, 640))
    for key in range(20):
        with pytest.raises(Undecodable, match="truncated"):
            WORK.run([[data[:-500]]], 0, Dice(np.array([key], np.uint64)), Assembly(1))


def test_only_plain_jpegs_of_a_usual_size_are_left_for_a_gpu():
    plain = [noise((64, 48), 6, subsampling=n) for n in range(3)] + [noise((64, 48), mode="L")]
    others = [noise((64, 48), progressive=True), noise((64, 48), keep_rgb=True)]
    others += [jpeg(0, (8, 64)), jpeg(0, (2100, 64))]
    plans, out = made([*plain, *others, plain[0]], postpone=8)
    assert plans["state"].tolist() == [turbo.POSTPONED] * 4 + [turbo.MADE] * 5
    assert out.any(axis=(1, 2, 3)).tolist() == [False] * 4 + [True] * 5


def test_the_dice_favour_no_record_epoch_or_seed():
    def flips(seed, epoch):
        dice = Dice.of(seed, epoch, np.arange(2000))
        return np.array([crops.random_crop(dice(n), 64, 48).flip for n in range(2000)])

    first = flips(0, 0)
    for other in (flips(0, 1), flips(1, 0), flips(-1, 0), np.roll(first, 1), np.ones(2000)):
        assert (first == other).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="there is only the plain code")
def test_a_processor_without_avx2_gives_the_same_pixels(tmp_path, monkeypatch):
    files = [noise(size, 7) for size in ((50, 30), (500, 375), (440, 3000))] * 3
    _, fast = made(files, range(9))
    monkeypatch.setattr(build, "_FLAGS", (*build._FLAGS, "-DWITHOUT_AVX2"))
    plain = native.Kernel(build.build("pictures", tmp_path)), turbo.libraries()[1]
    monkeypatch.setattr(turbo, "libraries", lambda: plain)
    assert np.array_equal(made(files, range(9))[1], fast)


BARE = """
import sys, warnings
import numpy, PIL.Image, torch

class Absent:
    def find_spec(name, path, target=None):
        there = {*sys.stdlib_module_names, "feedrate", "numpy", "PIL", "torch"}
        if name.partition(".")[0] not in there:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent)
sys.path.insert(0, sys.argv[1])
import feedrate

torch.save([*feedrate.Loader(sys.argv[2], 40)], sys.argv[3])
open(sys.argv[2] + "/train-000003.tar", "w")
[*feedrate.Loader(sys.argv[2])]
"""


def test_the_loader_needs_only_torch_numpy_and_pillow_and_no_compiler(hundred_and_three, tmp_path):
    tar = shutil.copytree(hundred_and_three[0]["tar"], tmp_path / "tar")
    expected = [*feedrate.Loader(tar, 40)]
    unbuilt = shutil.ignore_patterns("built")
    shutil.copytree(ROOT / "workflow/feedrate", tmp_path / "code/feedrate", ignore=unbuilt)
    arguments = [sys.executable, "-c", BARE, tmp_path / "code", tar, tmp_path / "batches"]
    bare = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    told = subprocess.run(arguments, env=bare, capture_output=True, text=True).stderr
    assert "slower without its pictures kernel" in told
    assert "cannot read record" in told and '000003.tar" is cut short' in told
    for one, other in zip(torch.load(tmp_path / "batches"), expected, strict=True):
        assert torch.equal(one["label"], other["label"])
        assert (one["image"].int() - other["image"]).abs().max() <= 2
