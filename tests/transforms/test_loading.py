"""`feedrate.Loader` with `transform`: what runs natively, what in Python, and what is refused."""

import copy
import io
import threading

import numpy as np
import pytest
import timm.data
import torch
import torchvision
from PIL import Image, ImageOps
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode as Filter
from torchvision.transforms import v2

import feedrate
import making
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.transforms.named import RECIPES
from feedrate.workloads.transforms.translate import translate
from transform_cases import NORMAL


@pytest.fixture
def folder(hundred_and_three):
    return hundred_and_three[0]["tar"]


def first(folder, transform, count=8, **options):
    return next(iter(feedrate.Loader(folder, count, transform=transform, **options)))


def by_itself(folder, batch, transform):
    dataset = feedrate.open(folder)
    pictures = (
        Image.open(io.BytesIO(dataset[n]["image"])).convert("RGB") for n in batch["index"].tolist()
    )
    return torch.stack([torch.as_tensor(transform(picture)) for picture in pictures])


class MyFlip(v1.RandomHorizontalFlip):
    pass


def hooked():
    (step := v2.RandomHorizontalFlip()).register_forward_hook(lambda *_: None)
    return step


def with_attribute():
    (step := v1.CenterCrop(8)).jitter = 2
    return step


@pytest.mark.parametrize(
    ("before", "step", "why"),
    [
        ([], MyFlip(), "no class of torchvision"),
        ([], hooked(), "hook"),
        ([], with_attribute(), "attribute jitter"),
        ([], v2.Resize(8, Filter.LANCZOS), "lanczos"),
        ([], v1.RandomRotation(9, expand=True), "expand"),
        ([], v2.Pad(-1), "-1"),
        ([], v2.RandomPerspective(), "not modelled"),
        ([], v2.RandomApply([v2.RandomInvert(), v2.AugMix()]), "holds AugMix"),
        ([], v2.RandomChoice([v2.Grayscale(), v2.Identity()]), "changes the picture's type"),
        ([], v1.Normalize(*NORMAL), "arguments"),
        ([], timm.data.rand_augment_transform("rand-t3a"), "GaussianBlur"),
        ([v2.ToImage()], v2.Resize(8, antialias=False), "antialiasing"),
        ([v1.ToTensor()], v1.ColorJitter(0.1), "after the conversion"),
        ([v1.ToTensor()], v1.Resize(8, Filter.BICUBIC), "after the conversion"),
        ([v1.ToTensor(), v1.RandomErasing()], v1.RandomHorizontalFlip(), "after erasing"),
        ([v1.PILToTensor()], v1.RandomErasing(value="random"), "erasing torch.uint8"),
    ],
)
def test_what_is_not_modelled_is_unknown_with_all_that_follows(before, step, why):
    view = translate(v1.Compose([v1.CenterCrop(9), *before, step, last := v1.CenterCrop(4)]))
    assert view.rest == (step, last) and why in view.reason


@pytest.mark.parametrize(
    "transform",
    [
        timm.data.create_transform(32),
        timm.data.create_transform(32, interpolation="bicubic", crop_mode="squash"),
        torchvision.models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
        v1.Compose([v1.Grayscale(), v1.Resize(30), v1.ToTensor(), v1.Normalize([0.5], [0.5])]),
        v2.Compose([v2.CenterCrop(30), v2.ToImage(), v2.ToDtype(torch.bfloat16, scale=True)]),
        v2.Compose([v2.CenterCrop(30), v2.ToImage(), v2.ToDtype(torch.float64)]),
    ],
)
def test_a_batch_is_what_the_transform_gives_stacked(folder, transform):
    loader = feedrate.Loader(folder, 8, transform=transform)
    assert "Python" not in loader.explain()
    made, expected = (batch := next(iter(loader)))["image"], by_itself(folder, batch, transform)
    assert (made.dtype, made.shape, made.is_contiguous()) == (expected.dtype, expected.shape, True)
    assert (made - expected).abs().max() <= (expected.max() - expected.min()) / 80


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(
    ("start", "given"),
    [
        ([], Image.Image),
        ([v1.CenterCrop(20)], Image.Image),
        ([v1.CenterCrop(20), v1.Grayscale()], Image.Image),
        ([v1.CenterCrop(20), v1.ToTensor(), v1.Normalize(*NORMAL)], torch.Tensor),
        ([v2.ToImage(), v2.CenterCrop(20)], tv_tensors.Image),
    ],
)
def test_an_unknown_step_gets_the_type_that_it_expects(folder, start, given, threads):
    def unknown(picture):
        assert isinstance(picture, given) and (given is not torch.Tensor or type(picture) is given)
        return np.array(ImageOps.mirror(picture)) if given is Image.Image else picture.flip(-1)

    batch = first(folder, transform := v1.Compose([*start, unknown]), threads=threads)
    assert torch.equal(batch["image"], by_itself(folder, batch, transform))


def test_explain_names_the_step_that_runs_in_python_and_its_cost(folder):
    transform = v2.Compose([v2.RandomResizedCrop(32), v2.RandomPerspective(), v2.ToImage()])
    native, python, cost = feedrate.Loader(folder, transform=transform).explain().splitlines()
    assert native == "Native: decode, RandomResizedCrop."
    assert python.startswith("In Python: RandomPerspective, ToImage. RandomPerspective has no")
    assert cost.endswith("of them in Python.")


def test_views_come_as_a_list_from_a_list_and_from_a_function(folder):
    crops = [v2.Compose([v2.RandomResizedCrop(size), v2.ToImage()]) for size in (16, 16, 9)]
    for transform in (crops, lambda picture: [crop(picture) for crop in crops]):
        views = first(folder, transform)["image"]
        assert [view.shape for view in views] == [(8, 3, 16, 16)] * 2 + [(8, 3, 9, 9)]
        assert isinstance(views, list) and not torch.equal(views[0], views[1])


@pytest.mark.parametrize("name", RECIPES)
def test_a_named_recipe_is_native_at_any_size_and_brings_its_own_evaluation(folder, name):
    for workload in ("train", "eval"):
        loader = feedrate.Loader(folder, 8, workload, transform=name, size=42, shuffle=False)
        assert "Python" not in loader.explain()
        epochs = []
        for size in (42, 42, 56):
            loader.size = size
            made, *_ = (batch["image"] for batch in loader)
            epochs.append(made[0] if isinstance(made, list) else made)
        assert [own.shape for own in epochs] == [(8, 3, 42, 42)] * 2 + [(8, 3, 56, 56)]
        assert torch.equal(*epochs[:2]) == (workload == "eval")


def test_a_change_to_the_transform_applies_from_the_next_pass(folder):
    loader = feedrate.Loader(folder, 64, transform=v1.Compose([crop := v1.RandomResizedCrop(16)]))
    assert {batch["image"].shape[-1] for batch in loader} == {16}
    crop.size = (24, 24)
    assert {batch["image"].shape[-1] for batch in loader} == {24}


@pytest.mark.parametrize("last", [v2.ToImage(), v2.RandomPerspective(p=1)])
def test_the_seed_decides_the_batches_whatever_the_threads_and_through_a_resume(folder, last):
    transform = v2.Compose([v2.RandomResizedCrop(16), v2.TrivialAugmentWide(), last])
    whole = [
        batch["image"] for batch in feedrate.Loader(folder, 40, transform=transform, threads=1)
    ]
    loader, resumed = (feedrate.Loader(folder, 40, transform=transform, threads=3) for _ in "ab")
    begun = next(iter(loader))["image"]
    resumed.load_state_dict(loader.state_dict())
    assert all(
        map(torch.equal, [begun, *(batch["image"] for batch in copy.deepcopy(resumed))], whole)
    )
    assert not torch.equal(first(folder, transform, 40, seed=1)["image"], begun)


def test_a_transform_is_found_by_its_name_or_made_by_a_function(folder, tmp_path):
    (file := tmp_path / "my_transforms.py").write_text(
        "from torchvision.transforms import v2\n"
        "crop = v2.RandomResizedCrop(12)\n"
        "def build(): return [crop, crop]\n"
    )
    assert first(folder, f"{file}:crop")["image"].shape == (8, 3, 12, 12)
    assert len(first(folder, f"{file}:build")["image"]) == 2


@pytest.mark.parametrize(("shape", "channels"), [((12, 10), 1), ((12, 10, 3), 3), ((3, 12, 10), 3)])
def test_arrays_of_pixels_are_pictures(out, shape, channels):
    images = np.random.default_rng(0).integers(0, 256, (5, *shape), np.uint8)
    schema = Schema((Field("image", "array", dtype="uint8", shape=shape),))
    records = (Incoming(f"r{n}", {"image": image}) for n, image in enumerate(images))
    folder = making.convert(making.spool(records, schema, out / "staging", out / "t"), "tar", out)
    dataset, flip = feedrate.open(folder), v1.RandomHorizontalFlip(1)
    for transform in (flip, lambda picture: flip(picture)):
        batch = first(folder, transform)
        stored = np.stack([dataset[n]["image"] for n in batch["index"].tolist()])
        stored = (
            np.moveaxis(stored, -1, 1) if shape[-1] == 3 else stored.reshape(5, channels, 12, 10)
        )
        assert np.array_equal(batch["image"], stored[..., ::-1])


def fails_on_dark(picture):
    raise KeyError("too dark")


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.RandomResize(8, 60), r'failed on "class\d/\d+.jpg": .*cannot be stacked'),
        (v1.Compose([v2.RandomResize(8, 60), np.array]), r'"class\d/\d+.jpg": .*cannot be stacked'),
        (
            v1.RandomCrop(100),
            r'"class\d/\d+.jpg": .*100 × 100 does not fit in the picture of 48 × 36',
        ),
        (fails_on_dark, r'the transform failed on "class\d/\d+.jpg": KeyError'),
        (lambda picture: {"image": picture}, "gave dict for a view. It must give a tensor"),
        ("no_such_module:transform", 'no module "no_such_module"'),
        (3, "must be callable"),
    ],
)
def test_a_transform_that_cannot_work_gets_one_clear_error(folder, transform, message):
    with pytest.raises(feedrate.FeedrateError, match=message):
        first(folder, transform)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"transform": "diet"}, "deit"),
        ({"transform": "deit", "workload": "raw"}, "transform needs the workload"),
        ({"transform": v2.ToImage(), "size": 96}, "size is for the pictures that a named recipe"),
    ],
)
def test_arguments_that_cannot_apply_are_refused(folder, options, message):
    with pytest.raises(ValueError, match=message):
        feedrate.Loader(folder, **options)


@pytest.mark.parametrize("transform", [None, lambda picture: torch.rand(2)])
def test_a_sample_that_comes_again_is_augmented_anew_on_every_rank(folder, transform):
    def pictures(**how):
        loader = feedrate.Loader(folder, 4, indices=[7] * 8, transform=transform, **how)
        return [own.numpy().tobytes() for batch in loader for own in batch["image"]]

    assert len({*pictures(rank=0, world_size=2), *pictures(rank=1, world_size=2)}) == 8
    assert pictures(threads=1) == pictures(threads=2)


def test_a_varying_number_of_views_is_an_error(folder):
    loader = feedrate.Loader(
        folder, 32, transform=lambda _: [torch.ones(1)] * (1 + torch.randint(2, ()))
    )
    with pytest.raises(feedrate.FeedrateError, match=r"\.jpg.*views, and \d for another"):
        next(iter(loader))


class Owner:
    def __init__(self):
        self.samples = [(str(n), n) for n in range(150_000)]
        self.steps = [[np.random.default_rng(0)]]

    def transform(self, picture):
        return self.steps[0][0].random(1)


def test_a_generator_beside_a_large_table_is_seeded_and_then_left_as_it_was(folder):
    loader = feedrate.Loader(folder, 8, transform=(owner := Owner()).transform, indices=range(8))
    assert len({float(own) for _ in range(2) for batch in loader for own in batch["image"]}) == 16
    loader.explain()
    assert owner.transform(None) == np.random.default_rng(0).random(1)


def test_a_size_that_was_set_is_resumed_and_other_arguments_cannot_be_set(folder):
    loader, resumed = feedrate.Loader(folder), feedrate.Loader(folder)
    loader.size = np.int64(48)
    resumed.load_state_dict(loader.state_dict())
    assert next(iter(resumed))["image"].shape[2:] == (48, 48)
    with pytest.raises(AttributeError, match="Make a new Loader"):
        loader.transform = "deit"


def test_a_mean_for_each_pixel_is_not_taken_for_a_table():
    mean = torch.rand(3, 256, 256)
    assert translate(v2.Compose([v1.ToTensor(), v2.Normalize(mean, [1])])).rest


def test_a_worker_is_forked_while_another_loader_computes(folder):
    """As a training loader's threads do when the validation starts."""
    started, released = threading.Event(), threading.Event()

    class Slow(np.ndarray):
        def astype(self, dtype):
            started.set()
            released.wait()
            return np.asarray(self).astype(dtype)

    rng = SampleRng(0, 0, np.arange(2).view(Slow))
    (thread := threading.Thread(target=rng.at(0))).start()
    started.wait()
    loader = feedrate.Loader(folder, 4, transform=lambda _: torch.ones(1), indices=range(4))
    try:
        assert len([*loader]) == 1
    finally:
        released.set()
        thread.join()
