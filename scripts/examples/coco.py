"""Coloured rectangles on a plain background. Each box is exactly one rectangle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

BACKGROUND = (40, 40, 40)
CATEGORIES = {1: "red", 2: "green", 5: "blue", 9: "yellow"}
COLOURS = {1: (230, 30, 30), 2: (30, 230, 30), 5: (30, 30, 230), 9: (230, 230, 30)}
COUNTS = {"train2017": 48, "val2017": 16}
_EMPTY, _CROWDED = 3, 5  # the places of those images in each split


def _run_lengths(box: list[int], width: int, height: int) -> dict[str, Any]:
    """COCO counts down the columns, and starts with the background."""
    x, y, w, h = box
    mask = np.zeros((width, height), bool)
    mask[x : x + w, y : y + h] = True
    changes = np.flatnonzero(np.diff(mask.ravel(), prepend=False))
    return {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": [height, width]}


def _scene(image_id: int, place: int) -> tuple[Image.Image, list[dict[str, Any]]]:
    """A rectangle keeps to its quarter of the image, so that none hides another."""
    random = np.random.default_rng(image_id)
    width, height = 16 * int(random.integers(8, 13)), 16 * int(random.integers(6, 10))
    image, annotations = Image.new("RGB", (width, height), BACKGROUND), []
    count = 0 if place == _EMPTY else random.integers(1, 5)
    categories = random.permutation([*CATEGORIES]).tolist()
    for number, quarter in enumerate(random.permutation(4)[:count].tolist()):
        w, h = (int(random.integers(20, side // 2 - 4)) for side in (width, height))
        x = quarter % 2 * width // 2 + int(random.integers(2, width // 2 - w - 1))
        y = quarter // 2 * height // 2 + int(random.integers(2, height // 2 - h - 1))
        image.paste(COLOURS[categories[number]], (x, y, x + w, y + h))
        crowd, polygon = (place, number) == (_CROWDED, 0), [x, y, x + w, y, x + w, y + h, x, y + h]
        annotations.append(
            {
                "id": 10 * image_id + number,
                "image_id": image_id,
                "category_id": categories[number],
                "bbox": [x, y, w, h],
                "area": w * h,
                "iscrowd": int(crowd),
                "segmentation": _run_lengths([x, y, w, h], width, height) if crowd else [polygon],
            }
        )
    return image, annotations


def make(folder: Path) -> int:
    (folder / "annotations").mkdir(parents=True, exist_ok=True)
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    for thousand, (split, count) in enumerate(COUNTS.items(), 1):
        (folder / split).mkdir(exist_ok=True)
        images, annotations = [], []
        for place in range(count):
            image, own = _scene(image_id := 1000 * thousand + 7 * place, place)
            image.save(folder / split / (name := f"{image_id:012d}.jpg"), quality=95, subsampling=0)
            images.append(
                {"id": image_id, "file_name": name, "width": image.width, "height": image.height}
            )
            annotations += own
        document = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))
    return sum(COUNTS.values())
