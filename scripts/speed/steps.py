"""Single steps of a transform on one core: our kernel against OpenCV, in speed and in likeness.

The likeness is to Pillow, which is what torchvision and timm use. OpenCV has no antialiased cubic,
and another cubic and other edges when it turns a picture.
"""

import timeit
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from feedrate.workloads.checking import psnr
from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.kernel import Source, make_views
from feedrate.workloads.transforms.ops import rotation_matrix
from feedrate.workloads.transforms.reference import reference_picture
from speed.data import Bench
from speed.ratios import Figure, Ratio, in_turns

_PICTURES, _SIDE = 32, 224
_TURN = rotation_matrix(steps.Canvas(_SIDE, _SIDE), 27)
_LEVELS = np.tile(np.arange(256, dtype=np.uint8), 3)


def _turned(pixels: Any) -> Any:
    matrix = np.reshape(_TURN, (2, 3))
    matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV's pixels have their centre at 0
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(pixels, matrix, (_SIDE, _SIDE), flags=flags)


def _hue(pixels: Any) -> Any:
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL)
    hsv[..., 0] += 25
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL)


# The side that it starts from, the step, and the same in OpenCV.
_STEPS: dict[str, tuple[int, steps.Step, Callable[[Any], Any]]] = {
    "bicubic resize from 400": (
        400,
        steps.ResizeStep(_SIDE, _SIDE, steps.BICUBIC, 0),
        lambda pixels: cv2.resize(pixels, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC),
    ),
    "bicubic rotation": (
        _SIDE,
        steps.AffineStep(_SIDE, _SIDE, steps.BICUBIC, steps.SHARP, _TURN, steps.Fill()),
        _turned,
    ),
    "hue": (_SIDE, steps.Hue(0.1, True), _hue),
    "blur": (_SIDE, steps.Blur(23, 23, 1), lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1)),
}


def _with_kernel(sources: list[Source], side: int, step: steps.Step, out: Any) -> None:
    samples = [[steps.Canvas.after([step], side, side)]] * len(sources)
    make_views(sources, [(side, side)] * len(sources), samples, [out], [_LEVELS])


def _with_opencv(pictures: list[Any], change: Callable[[Any], Any], out: Any) -> None:
    for pixels, row in zip(pictures, out, strict=True):
        cv2.split(change(pixels), [*row])


def _rate(work: Callable[[], None]) -> float:
    return _PICTURES / min(timeit.repeat(work, number=1, repeat=5))


def measure(bench: Bench) -> Iterator[Ratio | Figure]:
    cv2.setNumThreads(1)
    paths = [*islice(sorted(bench.photos.rglob("*.[jJ][pP]*[gG]")), _PICTURES)]
    for what, (side, step, in_opencv) in _STEPS.items():
        pictures = [np.array(Image.open(p).convert("RGB").resize((side, side))) for p in paths]
        made = {
            name: np.empty((len(paths), 3, _SIDE, _SIDE), np.uint8) for name in ("ours", "OpenCV")
        }
        works = {
            "ours": partial(
                _with_kernel, [*map(Source.of_pixels, pictures)], side, step, made["ours"]
            ),
            "OpenCV": partial(_with_opencv, pictures, in_opencv, made["OpenCV"]),
        }
        rates = in_turns({name: partial(_rate, work) for name, work in works.items()}, bench.rounds)
        yield Ratio(what, "OpenCV", rates["ours"], rates["OpenCV"])
        tensors = (torch.from_numpy(pixels).permute(2, 0, 1) for pixels in pictures)
        expected = [reference_picture(tensor, [step]).numpy() for tensor in tensors]
        for name, own in made.items():
            yield Figure(f"{what}, {name}", [min(map(psnr, own, expected))], "dB at the least")
