"""Each op makes the library's pixels with the same parameters, and draws these as it does."""

import math
import platform
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Filter
from torchvision.transforms import v2

import making
from feedrate import native
from feedrate.errors import Wrong
from feedrate.native import build
from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.check import likeness_db
from feedrate.workloads.transforms.distribution import check_distribution
from feedrate.workloads.transforms.ops import choose_steps
from feedrate.workloads.transforms.targets import pillow_picture
from library_steps import watched
from transform_cases import (
    CASES,
    IMAGE,
    NORMAL,
    likeness_with_same_steps,
    photographs,
    replayed,
    seed_libraries,
    workload_of,
)

EXACT = ("centre crop", "random crop", "pad", "flips", "nearest", "solarise", "posterise", "invert")
EXACT += ("equalise", "autocontrast", "grey", "sharpness", "erasing", "noise")


def noisy(seed, size, kind="JPEG", **options):
    pixels = np.asarray(making.picture(seed, size), np.int64)
    pixels = pixels + np.random.default_rng(seed).integers(-12, 13, pixels.shape)
    return making.encoded(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), kind, **options)


def least_likeness(name, files):
    workload = workload_of(CASES[name])
    assert not workload.views[0].rest, workload.views[0].reason
    seed_libraries(0)
    return min(likeness_with_same_steps(workload, data) for data in files)[0]


@pytest.mark.parametrize("name", CASES)
def test_with_the_same_parameters_it_makes_the_same_picture(name):
    files = [noisy(n, size) for n, size in enumerate([(97, 61), (64, 150), (200, 133)] * 2)]
    least = least_likeness(name, [*files, noisy(9, (80, 50), "PNG"), noisy(9, (70, 90), "PPM")])
    assert least == 100 if any(word in name for word in EXACT) else least >= 30


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASES)
def test_so_it_does_on_photographs(name, record_property):
    record_property("least_db", least := least_likeness(name, photographs(200)))
    assert least == 100 if any(word in name for word in EXACT) else least >= 30


def numbers_of(step):
    """Those that decide the pixels, free of the libraries' float32."""
    if isinstance(step, steps.Solarise):
        return [math.ceil(step.threshold)]
    if isinstance(step, steps.Erase):
        return step[:4]
    if isinstance(step, steps.AffineStep):
        whole_pixels = all(abs(n - round(n)) < 1e-6 for n in step.matrix)
        return [*(round(n, 3) for n in step.matrix), 0 if whole_pixels else step.filter]
    return [round(float(n), 4) for own in step for n in (own if isinstance(own, tuple) else [own])]


def assert_alike(ours, theirs):
    """The kinds and their order, and each parameter of each kind."""
    orders = [Counter(tuple(map(type, own)) for own in side) for side in (ours, theirs)]
    common = [order for order, count in (orders[0] + orders[1]).items() if count >= 10]
    table = [
        [*map(side.__getitem__, common), 1 + sum(side[o] for o in side if o not in common)]
        for side in orders
    ]
    assert stats.chi2_contingency(table).pvalue > 1e-5, orders
    values = defaultdict(lambda: ([], []))
    for side, drawn in enumerate((ours, theirs)):
        for step in (step for own in drawn for step in own):
            for place, number in enumerate(numbers_of(step)):
                values[type(step).__name__, place][side].append(number)
    for what, (one, other) in values.items():
        if min(len(one), len(other)) > 5:
            assert stats.ks_2samp(one, other, method="asymp").pvalue > 1e-5, what


def assert_draws_alike(transform, draws, size=(45, 38)):
    (view,), picture = workload_of(transform).views, making.picture(0, size)
    assert not view.rest, view.reason
    seed_libraries(1)
    theirs, draw = [watched(transform, picture)[1] for _ in range(draws)], random.Random(1).random
    assert_alike([choose_steps(view.ops, *size, draw).steps for _ in range(draws)], theirs)


@pytest.mark.parametrize("draws", [200, pytest.param(10_000, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", CASES)
def test_it_draws_as_the_library_does(name, draws):
    assert_draws_alike(CASES[name], draws)


def test_another_distribution_would_be_noticed():
    picture, (view,) = making.picture(0), workload_of(v2.ColorJitter(0.4)).views
    theirs = [watched(v2.ColorJitter(0.6), picture)[1] for _ in range(1000)]
    with pytest.raises(AssertionError):
        assert_alike([choose_steps(view.ops, 48, 36, random.random).steps for _ in theirs], theirs)


# Any of these can follow any other.
CHAINABLE = [
    name
    for name in CASES
    if not any(
        word in name for word in ("erasing", "noise", "random crop", "mirrored", "padded", "blur")
    )
]


@settings(max_examples=40)
@given(st.lists(st.sampled_from(CHAINABLE), min_size=2, max_size=5), st.integers(0, 2**20))
def test_any_composition_makes_the_same_picture(names, seed):
    transform = v1.Compose([*map(CASES.get, names), v1.ToTensor(), v1.Normalize(*NORMAL)])
    seed_libraries(seed)
    assert likeness_with_same_steps(workload_of(transform), noisy(seed, (150, 111)))[0] >= 30


@pytest.mark.slow
@settings(max_examples=8)
@given(st.lists(st.sampled_from(CHAINABLE), min_size=2, max_size=4))
def test_any_composition_draws_as_the_library_does(names):
    assert_draws_alike(v1.Compose([*map(CASES.get, names)]), 300)


EXACT_STEPS = st.one_of(
    st.builds(
        v2.RandomCrop,
        st.tuples(*[st.integers(1, 90)] * 2),
        pad_if_needed=st.just(True),
        fill=st.sampled_from([0, 9]),
    ),
    st.builds(
        v2.Pad,
        st.tuples(*[st.integers(0, 30)] * 4),
        st.sampled_from([0, 9]),
        st.sampled_from(steps.PAD_MODES),
    ),
    st.builds(v2.Resize, st.tuples(*[st.integers(1, 90)] * 2), st.just(Filter.NEAREST)),
    st.sampled_from([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)]),
)


@settings(max_examples=150)
@given(st.lists(EXACT_STEPS, min_size=1, max_size=6), st.integers(1, 8))
def test_crops_flips_and_padding_are_exact_in_any_order_and_orientation(chain, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    seed_libraries(orientation)
    data = noisy(3, (75, 52), exif=exif)
    expected, chosen = watched(v2.Compose(chain), pillow_picture(IMAGE, data))
    made, _ = replayed(workload_of(v2.Identity()), data, chosen)
    assert torch.equal(made, v2.functional.pil_to_tensor(expected))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_that_shrinks_as_it_is_decoded_stays_in_place(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data, workload = noisy(1, (613, 451), exif=exif), workload_of(v2.RandomResizedCrop(40))
    seed_libraries(orientation)
    assert min(likeness_with_same_steps(workload, data)[0] for _ in range(4)) >= 38


def fixed_steps(t):
    """With nothing left to chance."""
    return [
        t.Resize((50, 41), Filter.BICUBIC),
        t.Resize((150, 41), Filter.NEAREST),
        t.Resize(90, Filter.NEAREST_EXACT),
        t.RandomRotation((17, 17), Filter.BILINEAR, fill=200),
        t.RandomAffine((-40, -40), scale=(0.7, 0.7), shear=(9, 9, -7, -7), center=(11, 50)),
        t.RandomAffine((5, 5), interpolation=Filter.BILINEAR, fill=None),
        t.ColorJitter(hue=(-0.3, -0.3)),
        t.ColorJitter(contrast=(1.4, 1.4)),
        t.ColorJitter(saturation=(1.7, 1.7)),
        t.RandomAdjustSharpness(3, 1),
        t.RandomEqualize(1),
        t.RandomAutocontrast(1),
        t.GaussianBlur(7, (1.3, 1.3)),
        t.Grayscale(),
        t.Compose([t.ConvertImageDtype(torch.float16), t.RandomHorizontalFlip(1)]),
        t.Compose([t.ConvertImageDtype(torch.float32), t.Normalize(*NORMAL), t.Resize(33)]),
    ]


@pytest.mark.parametrize(
    "step", [*fixed_steps(v1), *fixed_steps(v2)], ids=lambda step: type(step).__name__
)
@pytest.mark.parametrize("on", ["tensor", "Pillow image"])
def test_with_fixed_parameters_it_makes_what_the_library_makes(step, on):
    on_tensor = on == "tensor" or "Compose" in type(step).__name__
    order = [v2.PILToTensor(), step] if on_tensor else [step, v2.PILToTensor()]
    transform, data = v2.Compose(order), noisy(2, (97, 61))
    (view,) = (workload := workload_of(transform)).views
    assert not view.rest, view.reason
    made, _ = replayed(
        workload, data, choose_steps(view.ops, 97, 61, random.Random(0).random).steps
    )
    expected = transform(pillow_picture(IMAGE, data))
    assert (made.dtype, made.shape) == (expected.dtype, expected.shape)
    assert likeness_db(view, made, expected) >= 40


@pytest.mark.parametrize(
    ("erasing", "mean", "spread"),
    [
        ([v1.RandomErasing(1, value=(0.5, 0.25, 1))], (0.5, 0.25, 1), 0),
        ([v2.RandomErasing(1, value="random")], (0, 0, 0), 1),
        (
            [v1.RandomErasing(1, value="random"), v1.Normalize((1, 2, 3), (2, 2, 2))],
            (-0.5, -1, -1.5),
            0.5,
        ),
    ],
)
def test_an_erased_box_has_the_value_or_the_noise_that_later_steps_make_of_it(
    erasing, mean, spread
):
    (view,) = (workload := workload_of(v1.Compose([v1.ToTensor(), *erasing]))).views
    (box,) = choose_steps(view.ops, 400, 400, random.Random(0).random).steps
    made, _ = replayed(workload, noisy(0, (400, 400)), [box])
    values = made[:, box.y : box.y + box.height, box.x : box.x + box.width].flatten(1)
    assert values.mean(1).tolist() == pytest.approx(mean, abs=0.03)
    assert values.std(1).tolist() == pytest.approx([spread] * 3, abs=0.03)
    if spread:
        assert stats.kstest((values[0] - mean[0]) / spread, "norm").pvalue > 1e-4
        assert abs(np.corrcoef(values[0, 1:], values[0, :-1])[0, 1]) < 0.05


@pytest.mark.slow
def test_the_distribution_of_a_transform_that_needs_boxes_is_checked_without_them(monkeypatch):
    steps = [v2.Resize(32), v2.ColorJitter(0.4), v2.SanitizeBoundingBoxes()]
    workload, data = workload_of(v2.Compose(steps)), noisy(0, (64, 48))
    check_distribution(workload, data)
    monkeypatch.setattr(v2.ColorJitter, "forward", lambda self, picture: picture)
    with pytest.raises(Wrong, match="not distributed as"):
        check_distribution(workload, data)


@pytest.mark.slow
def test_the_delivery_check_notices_ops_that_draw_otherwise_than_the_transform(monkeypatch):
    workload, data = (
        workload_of(v1.Compose([v1.Resize(32), v1.ColorJitter(0.4)])),
        noisy(0, (64, 48)),
    )
    check_distribution(workload, data)
    monkeypatch.setattr(v1.ColorJitter, "forward", lambda self, picture: picture)
    with pytest.raises(Wrong, match="not distributed as"):
        check_distribution(workload, data)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="there is only the plain code")
def test_a_processor_without_avx2_gives_the_same_pixels(tmp_path, monkeypatch):
    def pictures():
        for transform in CASES.values():
            (view,) = (workload := workload_of(transform)).views
            for seed in range(4):
                chosen = choose_steps(view.ops, 97, 61, random.Random(seed).random).steps
                yield replayed(workload, noisy(0, (97, 61)), chosen)[0]

    fast, load = [*pictures()], native.load
    monkeypatch.setenv("CC", "cc -DWITHOUT_AVX2")
    plain = native.Kernel(build.build("transform", tmp_path))
    monkeypatch.setattr(
        native, "load", lambda name, **how: plain if name == "transform" else load(name, **how)
    )
    assert all(map(torch.equal, pictures(), fast))
