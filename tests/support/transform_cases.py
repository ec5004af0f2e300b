"""Transforms that cover every op, and ways to run one on a picture with our kernel."""

import os
import random
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import timm.data
import torch
from PIL import Image
from timm.data.auto_augment import auto_augment_transform, rand_augment_transform
from timm.data.random_erasing import RandomErasing
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Filter
from torchvision.transforms import v2

import making
from feedrate.workloads.spec import IMAGE_ROLE, TRANSFORM_CONTENT, Input, Workload
from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.check import likeness_db, step_by_step_db
from feedrate.workloads.transforms.native import Pictures
from feedrate.workloads.transforms.targets import pillow_picture
from feedrate.workloads.transforms.translate import translated
from library_steps import watched

IMAGE = Input("image", "image", "bytes", IMAGE_ROLE)
NORMAL = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def of_both(t):
    """`t` is v1 or v2."""
    return {
        "random resized crop": t.RandomResizedCrop(56),
        "oblong bicubic crop": t.RandomResizedCrop((40, 72), (0.3, 0.9), (0.5, 2), Filter.BICUBIC),
        "crop that never fits": t.RandomResizedCrop(48, (0.95, 1), (2.5, 3)),
        "nearest crop": t.RandomResizedCrop(51, interpolation=Filter.NEAREST),
        "resize": t.Resize(77),
        "resize with a limit": t.Resize(60, Filter.BICUBIC, max_size=66),
        "resize to a shape": t.Resize((150, 33)),
        "nearest resize": t.Resize((131, 45), Filter.NEAREST),
        "centre crop": t.CenterCrop((31, 40)),
        "padded centre crop": t.CenterCrop((701, 30)),
        "random crop": t.RandomCrop(32, (1, 2, 3, 4), fill=(9, 99, 199)),
        "mirrored random crop": t.RandomCrop(32, 4, padding_mode="reflect"),
        "random crop that pads": t.RandomCrop((30, 700), pad_if_needed=True, fill=77),
        "edge pad": t.Pad((3, 5), padding_mode="edge"),
        "symmetric pad": t.Pad((3, 5, 7, 0), padding_mode="symmetric"),
        "flips": t.Compose([t.RandomHorizontalFlip(0.3), t.RandomVerticalFlip(0.6)]),
        "rotation": t.RandomRotation(50, fill=(10, 20, 30)),
        "bicubic rotation": t.RandomRotation((10, 200), Filter.BICUBIC, center=(20, 11)),
        "affine": t.RandomAffine(
            30, (0.1, 0.3), (0.6, 1.5), (-20, 10, -5, 25), Filter.BILINEAR, 128
        ),
        "shear": t.RandomAffine(0, shear=15, center=(0, 9)),
        "colour jitter": t.ColorJitter(0.8, 0.6, 0.9, 0.2),
        "hue": t.ColorJitter(hue=0.5),
        "grey": t.RandomGrayscale(0.7),
        "blur": t.GaussianBlur((9, 23), (0.1, 3)),
        "solarise": t.RandomSolarize(100, 0.7),
        "posterise": t.RandomPosterize(3),
        "equalise": t.RandomEqualize(0.8),
        "autocontrast": t.RandomAutocontrast(0.8),
        "sharpness": t.RandomAdjustSharpness(2.5),
        "invert": t.RandomInvert(0.4),
        "RandAugment": t.RandAugment(3, 14, interpolation=Filter.BILINEAR, fill=[1, 2, 3]),
        "TrivialAugment": t.TrivialAugmentWide(),
        "AutoAugment": t.AutoAugment(v1.AutoAugmentPolicy.CIFAR10),
        "apply": t.RandomApply([t.RandomInvert(), t.ColorJitter(0.5)], 0.3),
        "choice": t.RandomChoice([t.RandomInvert(1), t.GaussianBlur(3), t.Pad(2)], [1, 2, 5]),
        "erasing": t.Compose([t.PILToTensor(), t.RandomErasing(0.7, value=(1, 2, 250))]),
        "noise": t.Compose([v1.ToTensor(), t.Normalize(*NORMAL), t.RandomErasing(value="random")]),
    }


def timm_augment(make, config, **more):
    return make(config, {"translate_const": 20, "img_mean": (124, 116, 104), **more})


CASES = {
    **{f"v1 {name}": own for name, own in of_both(v1).items()},
    **{f"v2 {name}": own for name, own in of_both(v2).items()},
    "v2 long side": v2.Resize(None, max_size=90),
    "v2 random resize": v2.RandomResize(30, 90),
    "v2 shortest size": v2.RandomShortestSize([40, 50, 71], 80),
    "v2 scale jitter": v2.ScaleJitter((90, 60), (0.4, 2)),
    "timm crop": timm.data.RandomResizedCropAndInterpolation((40, 50), interpolation="random"),
    "timm RandAugment": timm_augment(rand_augment_transform, "rand-m9-mstd0.5-inc1"),
    "timm uniform RandAugment": timm_augment(rand_augment_transform, "rand-m14-n3-mstd101-mmax20"),
    "timm weighted RandAugment": timm_augment(rand_augment_transform, "rand-m7-p1-tweights"),
    "timm AutoAugment": timm_augment(auto_augment_transform, "v0-mstd2", interpolation=3),
    "timm original AutoAugment": timm_augment(auto_augment_transform, "original"),
    "timm erasing": v1.Compose([v1.ToTensor(), RandomErasing(0.6, max_count=3, device="cpu")]),
}


def seed_libraries(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def workload_of(transform, *inputs, name="train"):
    work = Workload(name, TRANSFORM_CONTENT, (IMAGE, *inputs), transform=transform, size=224)
    return translated(replace(work, scaled_decoding=True))


@cache
def photographs(count):
    """Real ones where they are at hand. FEEDRATE_PHOTOS names a folder with more."""
    folder = Path(os.environ.get("FEEDRATE_PHOTOS") or making.public_data("coco"))
    return [path.read_bytes() for path in sorted(folder.rglob("*.[jJ][pP]*[gG]"))[:count]]


def replayed(workload, data, chosen):
    """What the kernel makes of a file with these steps, and their canvases."""
    (view,) = workload.views
    pictures = Pictures(IMAGE, [data], workload.views, [random.Random(0).random])
    pictures.samples = [[canvas := steps.Canvas.after(chosen, *pictures.sizes[0])]]
    rows = np.empty((1, view.channels, canvas.height, canvas.width), view.dtype)
    pictures.make([rows], workload.scaled_decoding)
    return torch.from_numpy(rows[0]), [canvas]


def likeness_with_same_steps(workload, data):
    """In dB, between the transform itself and the kernel with the steps that it took."""
    expected, chosen = watched(workload.transform, pillow_picture(IMAGE, data))
    if isinstance(expected, Image.Image):
        expected = v2.functional.pil_to_tensor(expected)
    made, canvases = replayed(workload, data, chosen)
    assert (made.dtype, made.shape) == (expected.dtype, expected.shape)
    expected = expected.as_subclass(torch.Tensor).clone()
    for box in (step for step in chosen if isinstance(step, steps.Erase)):
        place = (..., slice(box.y, box.y + box.height), slice(box.x, box.x + box.width))
        expected[place] = made[place]
    db = likeness_db(workload.views[0], made, expected)
    if db < 30 and len(chosen) > 1:
        return min(step_by_step_db(workload, data, canvases, 0, made)), chosen
    return db, chosen
