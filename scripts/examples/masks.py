"""Pictures with one rectangle each, and masks that give its class."""

import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from examples.pictures import picture

SIZE, CLASSES = (160, 120), ("background", "red", "green")
_SPLITS = {"train": 96, "val": 32}
Box = tuple[int, int, int, int]  # left, top, right and bottom


def write_images(root: Path) -> Iterator[tuple[str, int, Box]]:
    """Gives each one's path from `images/` with no extension, and its object's class and box."""
    draw = random.Random(0).randint
    for split, count in _SPLITS.items():
        (root / "images" / split).mkdir(parents=True)
        for number in range(count):
            left, top, kind = draw(0, 80), draw(0, 60), draw(1, 2)
            box, image = (left, top, left + draw(20, 80), top + draw(20, 60)), picture(number, SIZE)
            image.paste(CLASSES[kind], box)
            image.save(root / "images" / split / f"{number}.jpg")
            yield f"{split}/{number}", kind, box


def make(root: Path) -> int:
    for name, kind, box in write_images(root):
        (path := root / "masks" / f"{name}.png").parent.mkdir(parents=True, exist_ok=True)
        (mask := Image.new("L", SIZE)).paste(kind, box)
        mask.save(path)
    (root / "classes.txt").write_text("\n".join(CLASSES))
    return sum(_SPLITS.values())
