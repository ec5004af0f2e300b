"""Transforms that our loader has no ops for, in part or at all."""

from typing import Any

from PIL import ImageFilter
from torchvision import transforms

_CROP = transforms.Compose([transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()])
_TO_FLOATS = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.45], [0.23])])


def enhance_edges(picture: Any) -> Any:
    return picture.filter(ImageFilter.EDGE_ENHANCE)


def plain_function(picture: Any) -> Any:
    return _TO_FLOATS(_CROP(picture))


crop_then_unknown = transforms.Compose([_CROP, enhance_edges, _TO_FLOATS])
