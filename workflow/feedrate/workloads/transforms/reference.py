"""Each step as torchvision and Pillow do it, on a tensor of uint8 with its channels first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import grid_sample
from torchvision.transforms.v2 import InterpolationMode, functional
from torchvision.tv_tensors import BoundingBoxes

from feedrate.workloads.transforms import steps
from feedrate.workloads.transforms.steps import AffineStep, PadStep, ResizeStep, Step

_PILLOW_FILTERS = {
    steps.NEAREST: Image.Resampling.NEAREST,
    steps.BILINEAR: Image.Resampling.BILINEAR,
    steps.BICUBIC: Image.Resampling.BICUBIC,
}
_TORCH_FILTERS = {
    steps.NEAREST_FLOOR: InterpolationMode.NEAREST,
    steps.NEAREST_EXACT: InterpolationMode.NEAREST_EXACT,
}


def _in_pillow(
    pixels: torch.Tensor, change: Callable[..., Any], *arguments: Any, **named: Any
) -> torch.Tensor:
    return functional.pil_to_tensor(change(functional.to_pil_image(pixels), *arguments, **named))


def _resize(pixels: torch.Tensor, step: ResizeStep) -> torch.Tensor:
    if step.filter in _TORCH_FILTERS:
        return functional.resize(pixels, [step.height, step.width], _TORCH_FILTERS[step.filter])
    return _in_pillow(pixels, Image.Image.resize, step[:2], _PILLOW_FILTERS[step.filter])


def _pad(pixels: torch.Tensor, step: PadStep) -> torch.Tensor:
    mode = steps.PAD_MODES[step.mode]
    return _in_pillow(pixels, functional.pad, [*step[:4]], [*step.fill[:3]], mode)


def _sampled(
    values: torch.Tensor, step: AffineStep, mode: str
) -> tuple[torch.Tensor, torch.Tensor]:
    """As torchvision warps a tensor. Also gives how much of each pixel came from inside."""
    height, width = values.shape[1:]
    ys, xs = torch.meshgrid(torch.arange(step.height), torch.arange(step.width), indexing="ij")
    centres = torch.stack([xs + 0.5, ys + 0.5, torch.ones_like(xs)], -1).double()
    places = centres @ torch.tensor(step.matrix, dtype=torch.float64).view(2, 3).T
    grid = (places / torch.tensor([width, height]) * 2 - 1)[None]
    with_ones = torch.cat([values.double(), torch.ones(1, height, width)])[None]
    made = grid_sample(with_ones, grid, mode, align_corners=False)[0]
    return made[:-1], made[-1:]


def _affine(pixels: torch.Tensor, step: AffineStep) -> torch.Tensor:
    if step.edges == steps.SHARP or step.filter == steps.NEAREST:
        how = Image.Transform.AFFINE, step.matrix, _PILLOW_FILTERS[step.filter]
        return _in_pillow(pixels, Image.Image.transform, step[:2], *how, fillcolor=step.fill[:3])
    made, inside = _sampled(pixels, step, "bilinear")
    if step.edges == steps.BLENDED_WITH_FILL:
        fill = torch.tensor(step.fill[:3]).view(3, 1, 1)
        made = (made - fill) * inside + fill
    return made.round().to(torch.uint8)


def _hue(pixels: torch.Tensor, step: steps.Hue) -> torch.Tensor:
    if step.in_bytes:
        return _in_pillow(pixels, functional.adjust_hue, step.turn)
    return functional.adjust_hue(pixels, step.turn)


def _crop(pixels: torch.Tensor, step: steps.CropStep) -> torch.Tensor:
    return functional.crop(pixels, step.y, step.x, step.height, step.width)


def _flip(pixels: torch.Tensor, step: steps.FlipStep) -> torch.Tensor:
    return pixels.flip(1 if step.vertical else 2)


def _solarise_add(pixels: torch.Tensor, step: steps.SolariseAdd) -> torch.Tensor:
    return torch.where(pixels < 128, pixels.int() + step.amount, pixels).clamp(max=255).byte()


def _with_parameters(change: Callable[..., Any]) -> Callable[[torch.Tensor, Any], torch.Tensor]:
    return lambda pixels, step: _in_pillow(pixels, change, *step)


def _posterised(pixels: Any, step: steps.Posterise) -> Any:
    """At its strongest, timm keeps no bit and gives black. Pillow refuses that."""
    return _in_pillow(pixels, functional.posterize, *step) if step.bits else pixels * 0


_PICTURE_STEPS: dict[type, Callable[[torch.Tensor, Any], torch.Tensor]] = {
    steps.CropStep: _crop,
    ResizeStep: _resize,
    steps.FlipStep: _flip,
    PadStep: _pad,
    AffineStep: _affine,
    steps.Brightness: _with_parameters(functional.adjust_brightness),
    steps.Contrast: _with_parameters(functional.adjust_contrast),
    steps.Saturation: _with_parameters(functional.adjust_saturation),
    steps.Hue: _hue,
    steps.Sharpness: _with_parameters(functional.adjust_sharpness),
    steps.Blur: lambda pixels, step: functional.gaussian_blur(pixels, [*step[:2]], [step.sigma]),
    steps.Solarise: _with_parameters(functional.solarize),
    steps.SolariseAdd: _solarise_add,
    steps.Posterise: _posterised,
    steps.Autocontrast: _with_parameters(functional.autocontrast),
    steps.Equalise: _with_parameters(functional.equalize),
}


def reference_picture(pixels: torch.Tensor, chosen: Sequence[Step]) -> torch.Tensor:
    """Up to the conversion of its values, so with nothing erased."""
    for step in chosen:
        if not isinstance(step, steps.Erase | steps.DropBoxes):
            pixels = _PICTURE_STEPS[type(step)](pixels, step)
    return pixels


def reference_mask(classes: torch.Tensor, chosen: Sequence[Step]) -> torch.Tensor:
    """Of [1, H, W], as float64."""
    classes = classes.double()
    for step in chosen:
        if isinstance(step, steps.CropStep | steps.FlipStep):
            classes = _PICTURE_STEPS[type(step)](classes, step)
        elif isinstance(step, ResizeStep):
            classes = _resize(classes.float(), step._replace(filter=step.mask_filter)).double()
        elif isinstance(step, PadStep) and step.mode:
            sides = ((0, 0), (step.top, step.bottom), (step.left, step.right))
            mode: Any = steps.PAD_MODES[step.mode]
            classes = torch.from_numpy(np.pad(classes.numpy(), sides, mode))
        elif isinstance(step, PadStep):
            classes = functional.pad(classes, [*step[:4]], step.fill.mask)
        elif isinstance(step, AffineStep):
            made, inside = _sampled(classes, step, "nearest")
            classes = torch.where(inside > 0.5, made, step.fill.mask)
    return classes


def reference_boxes(
    corners: torch.Tensor, chosen: Sequence[Step], width: int, height: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """And which of them are kept."""
    boxes = BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
    kept = torch.ones(len(corners), dtype=torch.bool)
    for step in chosen:
        if isinstance(step, steps.CropStep):
            boxes = _crop(boxes, step)
        elif isinstance(step, ResizeStep):
            boxes = functional.resize(boxes, [step.height, step.width])
        elif isinstance(step, steps.FlipStep):
            boxes = (functional.vertical_flip if step.vertical else functional.horizontal_flip)(
                boxes
            )
        elif isinstance(step, PadStep):
            boxes = functional.pad(boxes, [*step[:4]])
        elif isinstance(step, steps.DropBoxes):
            least = {"min_size": step.least_side, "min_area": step.least_area}
            kept &= functional.sanitize_bounding_boxes(boxes, **least)[1]
        elif isinstance(step, AffineStep):
            matrix = torch.tensor(step.matrix, dtype=torch.float64).view(2, 3)
            points = boxes.data[:, [[0, 1], [2, 1], [2, 3], [0, 3]]].double() - matrix[:, 2]
            around = torch.cat(torch.linalg.solve(matrix[:, :2], points.mT).aminmax(dim=2), 1)
            size = step.height, step.width
            boxes = BoundingBoxes(around.to(corners.dtype), format="XYXY", canvas_size=size)
            boxes = functional.clamp_bounding_boxes(boxes)
    moved = boxes.as_subclass(torch.Tensor)
    return moved, kept & (moved[:, 2:].float() > moved[:, :2].float()).all(1)
