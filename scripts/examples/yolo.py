"""The pictures of the example `masks`, with their rectangles as YOLO's boxes."""

from pathlib import Path

from examples.masks import CLASSES, SIZE, write_images


def make(root: Path) -> int:
    objects, (width, height) = [*write_images(root)], SIZE
    for name, kind, (left, top, right, bottom) in objects:
        (path := root / "labels" / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        centre = f"{(left + right) / 2 / width} {(top + bottom) / 2 / height}"
        path.write_text(f"{kind - 1} {centre} {(right - left) / width} {(bottom - top) / height}\n")
    names = ", ".join(CLASSES[1:])
    (root / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{names}]\n")
    return len(objects)
