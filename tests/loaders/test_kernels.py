"""The kernel for pictures against Pillow, and a package whose kernels are not built."""

import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from crops import random_crop
from feedrate import native
from feedrate.media.orientation import Crop
from feedrate.native import build
from feedrate.records.fields import Field, Schema
from feedrate.records.windows import ReadOptions
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.checking import psnr
from feedrate.workloads.decoder import Undecodable
from feedrate.workloads.ops import choose_all
from feedrate.workloads.pictures import kernel
from feedrate.workloads.pictures.crops import crop_of
from feedrate.workloads.pictures.native import NativePictures
from feedrate.workloads.pictures.pillow import PillowPictures
from feedrate.workloads.recipes import workload_for
from feedrate.workloads.sample_rng import SampleRng
from making import ROOT, encoded, jpeg

SIDES = st.just(224) | st.integers(1, 9) | st.integers(10, 400)
KEYS = st.none() | st.integers(0, 2**63 - 1)


def workload(random, side=224):
    schema = Schema((Field("image", "bytes", media=("jpeg",)),))
    return workload_for(schema, ReadOptions(size=side), "train" if random else "eval", None, True)


def rng_of(*keys):
    return SampleRng(0, 0, np.array(keys))


def noise(size, orientation=1, mode="RGB", **options):
    """A shift by one pixel would spoil it, which a smooth picture would hide."""
    pixels = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(Image.fromarray(pixels).convert(mode), exif=exif, **options)


def made(files, keys=None, postpone=0, side=224):
    """The kernel's plans and pixels. Nothing around the pixels may change."""
    blobs, ops, memory = (
        Blobs.of(files),
        workload(keys, side).ops,
        np.zeros((len(files) + 2, side, side, 3), np.uint8),
    )
    rng = rng_of(*(keys or [0] * len(files)))
    crops = [
        crop_of(ops, choose_all(ops, rng.at(n), size)) if size[0] else kernel.NO_CROP
        for n, size in enumerate(kernel.upright_sizes(blobs))
    ]
    plans, _ = kernel.make_pictures(blobs, crops, True, memory[1:-1], postpone)
    assert not memory[[0, -1]].any()
    return plans, memory[1:-1]


def by_pillow(data, key, side=224):
    PillowPictures(workload(key is not None, side)).run(
        [[data]], 0, rng_of(key or 0), out := Assembly(1)
    )
    return out.outputs()["image"].array[0]


def assert_as_pillow(data, key, side, postpone=0):
    (plan,), (pixels,) = made([data], None if key is None else [key], postpone, side)
    assert plan["state"] == kernel.MADE
    assert np.abs(pixels.astype(int) - by_pillow(data, key, side)).max() <= 2


def test_a_crop_outside_the_picture_is_refused():
    out = np.zeros((1, 8, 8, 3), np.uint8)
    for crop in ((1, 0, 40, 30), (0, 1, 40, 30), (-1, 0, 5, 5), (0, 0, 0, 5), (2**31 - 1, 0, 5, 5)):
        plans, _ = kernel.make_pictures(Blobs.of([noise((40, 30))]), [Crop(*crop)], True, out)
        assert plans["state"] == kernel.REFUSED and not out.any()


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
    KEYS,
    SIDES,
)
def test_the_kernel_gives_pillows_pixels_at_any_size(size, orientation, mode, options, key, side):
    assert_as_pillow(noise(size, orientation, mode, quality=40, **options), key, side)


@settings(max_examples=120)
@given(
    st.tuples(*[st.integers(1, 40) | st.integers(200, 1100)] * 2),
    KEYS,
    SIDES,
)
def test_stored_pixels_are_cropped_alike_and_never_left_for_a_gpu(size, key, side):
    assert_as_pillow(noise(size, kind="PPM"), key, side, postpone=1)


def test_any_other_ppm_is_left_for_pillow():
    whole = noise((12, 10), kind="PPM")
    changes = [(b"P6", b"P5"), (b"255", b"254"), (b"12 ", b"#\n12 "), (b"12 10", b"0 120")]
    others = [whole.replace(*change, 1) for change in changes] + [whole + b"\0"]
    others += [whole[:end] for end in (*range(16), -1)]
    plans, out = made([*others, whole])
    assert plans["state"].tolist() == [kernel.REFUSED] * len(others) + [kernel.MADE]
    assert not out[:-1].any()


FENCED = """
import ctypes, mmap
import numpy as np
from feedrate.workloads.blobs import Blobs
from feedrate.workloads.pictures import kernel

memory = np.frombuffer(mmap.mmap(-1, 1 << 20), np.uint8)
room, fence = memory[: -mmap.PAGESIZE], memory[-mmap.PAGESIZE :]
assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), len(fence), 0)
for width, height in ((1, 1), (1, 50), (3, 4), (30, 30), (300, 2)):
    data = b"P6\\n%d %d\\n255\\n" % (width, height) + bytes(3 * width * height)
    room[-len(data) :] = np.frombuffer(data, np.uint8)
    files = Blobs(room[-len(data) :], np.array([len(data)]))
    for side in (1, 2, 7, 224):
        for x, y in ((0, 0), (width - 1, 0), (0, height - 1), (width // 2, height // 2)):
            crop, out = (x, y, width - x, height - y, 0), np.empty((1, side, side, 3), "u1")
            assert kernel.make_pictures(files, [crop], True, out)[0]["state"] == kernel.MADE
"""


def test_nothing_is_read_past_the_last_of_the_stored_pixels():
    subprocess.run([sys.executable, "-c", FENCED], check=True)


def test_a_large_picture_is_shrunk_as_pillow_shrinks_it():
    files = [noise((4100, 2300), turn, quality=10) for turn in (1, 6)]
    for data, key in zip(files * 2, (None, None, 5, 6), strict=True):
        assert psnr(made([data], key and [key])[1][0], by_pillow(data, key)) > 50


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
            NativePictures(workload(True)).run([[data[:-500]]], 0, rng_of(key), Assembly(1))


def test_only_plain_jpegs_of_a_usual_size_are_left_for_a_gpu():
    plain = [noise((64, 48), 6, subsampling=n) for n in range(3)] + [noise((64, 48), mode="L")]
    others = [noise((64, 48), progressive=True), noise((64, 48), keep_rgb=True)]
    others += [jpeg(0, (8, 64)), jpeg(0, (2100, 64))]
    plans, out = made([*plain, *others, plain[0]], postpone=8)
    assert plans["state"].tolist() == [kernel.POSTPONED] * 4 + [kernel.MADE] * 5
    assert out.any(axis=(1, 2, 3)).tolist() == [False] * 4 + [True] * 5


def test_the_random_numbers_favour_no_record_epoch_or_seed():
    def flips(seed, epoch):
        rng = SampleRng(seed, epoch, np.arange(2000))
        return np.array([random_crop(rng.at(n), 64, 48).flip for n in range(2000)])

    first = flips(0, 0)
    for other in (flips(0, 1), flips(1, 0), flips(-1, 0), np.roll(first, 1), np.ones(2000)):
        assert (first == other).mean() == pytest.approx(0.5, abs=0.04)


def test_a_samples_numbers_do_not_repeat_and_do_not_depend_on_its_batch():
    alone, in_a_batch = rng_of(7).at(0), rng_of(3, 7).part(1, 2).at(0)
    numbers = [alone() for _ in range(50)]
    assert numbers == [in_a_batch() for _ in range(50)] and len({*numbers}) == 50


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="there is only the plain code")
def test_a_processor_without_avx2_gives_the_same_pixels(tmp_path, monkeypatch):
    files = [noise(size, 7) for size in ((50, 30), (500, 375), (440, 3000))] * 3
    fast = [made(files, range(9), side=side)[1] for side in (224, 31)]
    monkeypatch.setenv("CC", "cc -DWITHOUT_AVX2")
    plain = native.Kernel(build.build("pictures", tmp_path))
    monkeypatch.setattr(native, "load", lambda *_, **__: plain)
    assert all(np.array_equal(made(files, range(9), side=own.shape[1])[1], own) for own in fast)


@pytest.mark.slow
def test_without_its_kernels_the_loader_says_how_to_build_them(hundred_and_three, tmp_path):
    unbuilt = shutil.ignore_patterns("built")
    shutil.copytree(ROOT / "workflow/feedrate", tmp_path / "feedrate", ignore=unbuilt)
    code = f"import feedrate; [*feedrate.Loader({str(hundred_and_three[0]['tar'])!r})]"
    told = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"Run: python -P {tmp_path}/feedrate/native/build.py" in told.stderr
    assert not (tmp_path / "feedrate/native/built").exists()
