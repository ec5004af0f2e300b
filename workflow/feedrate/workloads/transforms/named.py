"""The named recipes. They are the libraries' own objects, so a DataLoader can run the very same."""

from collections.abc import Callable
from typing import Any

CROP = "crop"
IMAGENET_COLOURS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_COLOURS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def _composed(*steps: Any, colours: Any = IMAGENET_COLOURS, then: tuple[Any, ...] = ()) -> Any:
    import torch
    from torchvision.transforms import v2

    to_float = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    return v2.Compose([*steps, *to_float, *([v2.Normalize(*colours)] if colours else []), *then])


def _middle(v2: Any, size: int, share: float, filter: str, colours: Any = IMAGENET_COLOURS) -> Any:
    resize = v2.Resize(round(size / share), v2.InterpolationMode(filter))
    return _composed(resize, v2.CenterCrop(size), colours=colours)


def _whole_picture(v2: Any, size: int) -> list[Any]:
    """In the middle of a black square."""
    return [v2.Resize(None, max_size=size), v2.CenterCrop(size)]


def _crop_recipe(v2: Any, size: int, train: bool) -> Any:
    """For masks, and for evaluating detection. Otherwise `crop` has ops of its own."""
    if train:
        return v2.Compose([v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.ToImage()])
    return v2.Compose([*_whole_picture(v2, size), v2.ToImage()])


def _resnet_recipe(v2: Any, size: int, train: bool) -> Any:
    if not train:
        return _middle(v2, size, 224 / 232, "bilinear")
    augment = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
    steps = v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), augment
    return _composed(*steps, then=(v2.RandomErasing(0.1),))


def _deit_recipe(v2: Any, size: int, train: bool) -> Any:
    from timm.data import create_transform

    if not train:
        return create_transform(size, interpolation="bicubic", crop_pct=0.875)
    augment = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    return create_transform(size, is_training=True, interpolation="bicubic", **augment)


def _contrastive(v2: Any, crop: Any, jitter: Any, blur: Any, *more: Any) -> Any:
    colours = v2.RandomApply([jitter], 0.8), v2.RandomGrayscale(0.2)
    return _composed(crop, v2.RandomHorizontalFlip(), *colours, blur, *more)


def _simclr_recipe(v2: Any, size: int, train: bool) -> Any:
    if not train:
        return _middle(v2, size, 0.875, "bilinear")
    blur = v2.RandomApply([v2.GaussianBlur(size // 20 * 2 + 1)], 0.5)  # a tenth of the side
    return [
        _contrastive(v2, v2.RandomResizedCrop(size), v2.ColorJitter(0.8, 0.8, 0.8, 0.2), blur)
    ] * 2


def _dino_recipe(v2: Any, size: int, train: bool) -> Any:
    if not train:
        return _middle(v2, size, 0.875, "bicubic")

    def view(side: int, area: tuple[float, float], blurred: float, *more: Any) -> Any:
        crop = v2.RandomResizedCrop(side, area, interpolation=v2.InterpolationMode.BICUBIC)
        blur = v2.RandomApply([v2.GaussianBlur(9)], blurred)
        return _contrastive(v2, crop, v2.ColorJitter(0.4, 0.4, 0.2, 0.1), blur, *more)

    large = [view(size, (0.4, 1), 1), view(size, (0.4, 1), 0.1, v2.RandomSolarize(128, 0.2))]
    return large + [view(max(1, size * 96 // 224), (0.05, 0.4), 0.5)] * 8


def _clip_recipe(v2: Any, size: int, train: bool) -> Any:
    if not train:
        return _middle(v2, size, 1, "bicubic", CLIP_COLOURS)
    crop = v2.RandomResizedCrop(size, (0.9, 1), interpolation=v2.InterpolationMode.BICUBIC)
    return _composed(crop, colours=CLIP_COLOURS)


def _padded_crop(v2: Any, size: int) -> Any:
    from torchvision.tv_tensors import Mask

    return v2.RandomCrop(size, pad_if_needed=True, fill={Mask: 255, "others": 0})


def _segment_recipe(v2: Any, size: int, train: bool) -> Any:
    if not train:
        return _composed(v2.Resize((size, size)))
    resize = v2.RandomResize(-(-size // 2), 2 * size + 1)
    return _composed(resize, v2.RandomHorizontalFlip(), _padded_crop(v2, size))


def _detect_recipe(v2: Any, size: int, train: bool) -> Any:
    if not train:
        return _composed(*_whole_picture(v2, size), colours=None)
    steps = v2.ScaleJitter((size, size)), _padded_crop(v2, size), v2.RandomHorizontalFlip()
    return _composed(*steps, v2.SanitizeBoundingBoxes(), colours=None)


RECIPES: dict[str, Callable[[Any, int, bool], Any]] = {
    CROP: _crop_recipe,
    "resnet": _resnet_recipe,
    "deit": _deit_recipe,
    "simclr": _simclr_recipe,
    "dino": _dino_recipe,
    "clip": _clip_recipe,
    "segment": _segment_recipe,
    "detect": _detect_recipe,
}


def is_recipe(given: Any) -> bool:
    return isinstance(given, str) and given in RECIPES


def named_recipe(name: str, size: int, train: bool) -> Any:
    """A transform, or a list with one for each view."""
    from torchvision.transforms import v2  # it takes seconds, and the config needs only the names

    return RECIPES[name](v2, size, train)
