"""Transforms in the benchmark: every loader passes the check or says what it lacks, and exports."""

import numpy as np
import pytest
import torch
from torchvision.transforms.v2.functional import center_crop

import generated
import making
from annotated import blobs, grey_png, palette_png, with_boxes, with_masks
from contents import check, delivered, subject
from feedrate.bench.check import delivery
from feedrate.errors import Wrong
from feedrate.workloads.checking import psnr
from feedrate.workloads.transforms import kernel, steps
from feedrate.workloads.transforms.named import RECIPES
from feedrate.workloads.transforms.ops import CropMiddle

pytestmark = pytest.mark.slow
LOADERS = ("feedrate", "torch", "dali")
USERS_CODE = """
import timm.data, torch
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.tv_tensors import Mask

crop = v2.RandomResizedCrop(24)
unknown = v2.Compose([crop, v2.RandomPerspective(), v2.ToImage()])
affine = v2.Compose([crop, v2.RandomApply([v2.RandomAffine(9)])])
mirrored = v2.RandomCrop(24, 2, padding_mode="reflect")
many = v2.Compose([
    v2.RandomCrop(30, 4), v2.RandomVerticalFlip(), v2.RandomRotation(20), v2.RandAugment(),
    v2.AutoAugment(), v2.RandomChoice([v2.RandomPosterize(3), v2.RandomAdjustSharpness(2)]),
    v2.RandomEqualize(), v2.RandomAutocontrast(), v2.RandomInvert(), v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True), v2.RandomErasing(value="random"),
])
fixed = v2.Compose([
    v2.Resize(40), v2.Pad((1, 2, 3, 4), {Mask: 255, "others": 9}), v2.RandomHorizontalFlip(1),
    v2.CenterCrop((35, 50)), v2.SanitizeBoundingBoxes(), v2.ToImage(),
])
moved = v2.Compose(fixed.transforms[:4])
"""


@pytest.fixture(scope="module")
def users(tmp_path_factory):
    (file := tmp_path_factory.mktemp("code") / "users_transforms.py").write_text(USERS_CODE)
    return lambda name: f"{file}:{name}"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("cells")
    making.class_folders(root / "source", 16)
    return {
        "pictures": making.convert(making.scan(root / "source", root)[0], "tar", root),
        "masks": with_masks(
            tmp_path_factory.mktemp("masks"), [grey_png(blobs(n)) for n in range(6)]
        ),
        "palettes": with_masks(tmp_path_factory.mktemp("masks"), [palette_png(blobs(0))] * 2),
        "boxes": with_boxes(tmp_path_factory.mktemp("boxes")),
    }


def test_every_loader_passes_with_every_recipe_and_its_evaluation(folders):
    data = {"segment": "masks", "detect": "boxes"}
    outcome = check(
        *(
            subject(folders[data.get(name, "pictures")], loader, workload, transform=name, size=32)
            for name in RECIPES
            for workload in ("train", "eval")
            for loader in LOADERS
        ),
        *(subject(folders["boxes"], loader, "eval", size=32) for loader in LOADERS),
    )
    assert outcome.status == "ok", outcome.reason
    assert all(found["least_db"] >= 30 for found in outcome.value[::3])  # ours is always compared


def test_they_pass_with_a_users_transform(folders, users):
    cells = [*((name, "many") for name in LOADERS), *((name, "unknown") for name in LOADERS[:2])]
    outcome = check(
        *(subject(folders["pictures"], a, "train", transform=users(b)) for a, b in cells)
    )
    assert outcome.status == "ok", outcome.reason


@pytest.mark.parametrize(
    ("data", "name", "reason"),
    [
        ("pictures", "unknown", "no operator for RandomPerspective"),
        ("pictures", "affine", "no operator for Affine inside Sometimes"),
        ("pictures", "mirrored", "no operator for padding other than with one colour"),
        ("masks", "many", "no operator for turning or shearing masks and boxes"),
        ("palettes", "moved", "only in a grey PNG"),
    ],
)
def test_dali_says_what_it_lacks(folders, users, data, name, reason):
    outcome = check(subject(folders[data], "dali", "train", transform=users(name)))
    assert outcome.status == "unsupported" and reason in outcome.reason


@pytest.mark.parametrize(("data", "name"), [("masks", "moved"), ("boxes", "fixed")])
def test_all_three_move_masks_and_boxes_alike(folders, users, data, name):
    ours, *others = (
        delivered(
            subject(folders[data], loader, "train", access="sequential", transform=users(name))
        )
        for loader in LOADERS
    )
    for theirs in others:
        for one, other in zip(ours, theirs, strict=True):
            assert one.keys() == other.keys() and psnr(one["image"], other["image"]) > 35
            if data == "masks":  # DALI's nearest pixel is up to half a pixel from torch's
                assert (one["mask"] == other["mask"]).mean() > 0.85
            else:
                assert np.allclose(one["boxes"], other["boxes"], atol=1e-3)
                assert np.array_equal(one["classes"], other["classes"])


@pytest.mark.parametrize("height", range(3, 14))
def test_dali_centres_a_crop_or_a_padding_as_torchvision_does(height):
    dali = pytest.importorskip("nvidia.dali")
    from feedrate.adapters.dali import placing

    column = np.arange(1, height + 1, dtype=np.uint8).reshape(height, 1, 1).repeat(3, 2)

    @dali.pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def centred():
        size = dali.types.Constant(np.array([height, 1], np.int32))
        view = placing.Placed(dali.types.Constant(column, layout="HWC"), None, size)
        placing.DALI_PLACING_OPS[CropMiddle](view, CropMiddle(width=1, height=8))
        return view.pixels

    expected = center_crop(torch.from_numpy(column).permute(2, 0, 1), [8, 1])
    assert np.array(centred().run()[0][0])[:, 0, 0].tolist() == expected[0, :, 0].tolist()


@pytest.mark.parametrize(
    ("data", "recipe", "kind", "message"),
    [
        ("pictures", "simclr", steps.Saturation, "pixels differ"),
        ("masks", "segment", steps.FlipStep, "did not move"),
    ],
)
def test_the_check_notices_a_step_that_the_kernel_leaves_out(
    folders, monkeypatch, data, recipe, kind, message
):
    monkeypatch.delitem(kernel._STARTS, kind)
    one = subject(folders[data], "feedrate", "train", transform=recipe, size=32)
    with pytest.raises(Wrong, match=message):
        delivery.check(one)


def _shapes(make_loader):
    def of(value):
        return [*map(of, value)] if isinstance(value, list) else (value.dtype, value.shape[1:])

    return [of(next(iter(make_loader(split)))["image"]) for split in (None, "TRAIN")]


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("recipe", ["deit", "simclr"])
def test_the_exported_file_follows_the_recipe(folders, loader, recipe, tmp_path):
    one = subject(folders["pictures"], loader, "train", transform=recipe, size=32)
    form = (torch.float32, (3, 32, 32))
    made = generated.run(one, tmp_path / "loader.py", _shapes)
    assert made == [[form] * 2 if recipe == "simclr" else form] * 2


@pytest.mark.parametrize("loader", LOADERS)
def test_the_exported_file_runs_the_users_transform_and_guesses_none_for_evaluation(
    folders, users, loader, tmp_path
):
    one = subject(folders["pictures"], loader, "train", transform=users("many"))
    assert generated.run(one, tmp_path / "loader.py", _shapes)[0] == (torch.float32, (3, 30, 30))
    assert "raise ValueError" in (code := generated.code_of(one)) and "eval_transform" in code
