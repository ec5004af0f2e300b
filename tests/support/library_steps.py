"""Runs a transform of torchvision or timm on a Pillow image, and notes what it does as our steps.

It watches the calls that reach Pillow, so the transform runs as it always does.
"""

import sys

import timm.data.auto_augment as timm_augment
import timm.data.random_erasing as timm_erasing
import torchvision.transforms._functional_pil as pillow_functions
import torchvision.transforms._functional_tensor as tensor_functions
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms.v2 import functional

from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.ops import rotation_matrix

FILTERS = {0: steps.NEAREST, 2: steps.BILINEAR, 3: steps.BICUBIC}
ENHANCED = {"Color": steps.Saturation, "Brightness": steps.Brightness}
ENHANCED |= {"Contrast": steps.Contrast, "Sharpness": steps.Sharpness}


def _fill(colour):
    values = [*colour] if isinstance(colour, list | tuple) else [colour or 0]
    return steps.Fill(*map(int, values * (3 // len(values))))


def _crop(self, box, **_):
    x, y, right, bottom = box
    return (right - x, bottom - y) != self.size and steps.CropStep(x, y, right - x, bottom - y)


def _resize(self, size, resample, **_):
    return steps.ResizeStep(*size, FILTERS[resample], steps.NEAREST_FLOOR)


def _transpose(self, method, **_):
    if method < 2:
        return steps.FlipStep(bool(method))
    matrix = rotation_matrix(steps.Canvas(*self.size), 90 * (method - 1))
    return steps.AffineStep(*self.size, steps.NEAREST, steps.SHARP, matrix, steps.Fill())


def _transform(size, data, resample, fillcolor, **_):
    step = steps.AffineStep(*size, FILTERS[resample], steps.SHARP, tuple(data), _fill(fillcolor))
    return step.matrix != (1, 0, 0, 0, 1, 0) and step


def _pad(padding, fill, padding_mode, **_):
    sides = [*padding] if isinstance(padding, list | tuple) else [padding]
    mode = steps.PAD_MODES.index(padding_mode)
    return any(sides) and steps.PadStep(*sides * (4 // len(sides)), mode, _fill(fill))


def _erase(i, j, h, w, v, **_):
    """Without its values, which the test takes from the transform's result."""
    return steps.Erase(j, i, w, h, (0, 0, 0), (1, 1, 1), 0)


def _timm_erase(caller, **_):
    return _erase(caller["top"], caller["left"], caller["h"], caller["w"], None)


def _blur(kernel_size, sigma, **_):
    return steps.Blur(*kernel_size, sigma[0])


WATCHED = {
    Image.Image.crop: _crop,
    Image.Image.resize: _resize,
    Image.Image.transpose: _transpose,
    Image.Image.transform: _transform,
    pillow_functions.pad: _pad,
    ImageEnhance._Enhance.enhance: lambda self, factor, **_: ENHANCED[type(self).__name__](factor),
    pillow_functions.adjust_hue: lambda hue_factor, **_: steps.Hue(hue_factor, True),
    pillow_functions.to_grayscale: lambda **_: steps.Saturation(0),
    ImageOps.solarize: lambda threshold, **_: steps.Solarise(threshold),
    ImageOps.invert: lambda **_: steps.Solarise(0),
    ImageOps.posterize: lambda bits, **_: steps.Posterise(bits),
    ImageOps.autocontrast: lambda **_: steps.Autocontrast(),
    ImageOps.equalize: lambda **_: steps.Equalise(),
    timm_augment.solarize_add: lambda add, **_: steps.SolariseAdd(add),
    timm_augment.posterize: lambda bits_to_keep, **_: steps.Posterise(min(max(bits_to_keep, 0), 8)),
    tensor_functions.gaussian_blur: _blur,
    functional.gaussian_blur_image: _blur,
    tensor_functions.erase: _erase,
    functional.erase_image: _erase,
    timm_erasing._get_pixels: _timm_erase,
}
_BY_CODE = {}
for _function, _read in WATCHED.items():
    while hasattr(_function, "__wrapped__"):
        _function = _function.__wrapped__
    _BY_CODE[_function.__code__] = _read


def watched(transform, picture):
    """What the transform gives, and its steps."""
    noted, inside = [], []

    def watch(frame, event, _):
        if event == "return" and inside and inside[0] is frame:
            inside.clear()
        elif event == "call" and not inside and (read := _BY_CODE.get(frame.f_code)):
            inside.append(frame)
            if (step := read(**frame.f_locals, caller=frame.f_back.f_locals)) is not False:
                noted.append(step)

    sys.setprofile(watch)
    try:
        return transform(picture), noted
    finally:
        sys.setprofile(None)
