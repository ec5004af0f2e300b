"""Small datasets with masks and with boxes."""

import json

import numpy as np
from PIL import Image

import making
from feedrate.sources.reading import Blob, Incoming, Reading

SIZE = (83, 57)


def grey_png(classes):
    return making.encoded(Image.fromarray(classes.astype(np.uint8)), "PNG")


def blobs(seed, most=20):
    coarse = np.random.default_rng(seed).integers(0, most, (6, 9))
    return np.kron(coarse, np.ones((10, 10), int))[: SIZE[1], : SIZE[0]]


def palette_png(classes):
    (image := Image.fromarray(classes.astype(np.uint8), "P")).putpalette([*range(255, -1, -1)] * 3)
    return making.encoded(image, "PNG", transparency=3)


def with_masks(root, masks):
    records = [
        Incoming(f"r{n}", {"image": Blob(making.jpeg(n, SIZE), "image"), "mask": mask})
        for n, mask in enumerate(
            Blob(own, "image") if isinstance(own, bytes) else own for own in masks
        )
    ]
    found = making.scan_records(records, Reading(root), root / "work", root / "t", root / "s.csv")
    return making.convert(found.table, "tar", root)


def with_boxes(root):
    making.write_files(root / "source/train", {f"{n}.jpg": making.jpeg(n, SIZE) for n in range(6)})
    boxes = [[2, 3, 20.5, 9], [60, 40, 23, 17], [30, 20, 25, 25], [41, 28, 1, 1]]
    (root / "source/train.json").write_text(
        json.dumps(
            {
                "images": [
                    {"id": n, "file_name": f"{n}.jpg", "width": 83, "height": 57} for n in range(6)
                ],
                "categories": [{"id": n, "name": f"c{n}"} for n in range(1, 5)],
                "annotations": [
                    {
                        "id": 9 * n + k,
                        "image_id": n,
                        "category_id": k + 1,
                        "bbox": box,
                        "iscrowd": k % 2,
                    }
                    for n in range(6)
                    for k, box in enumerate(boxes[:n])
                ],
            }
        )
    )
    return making.convert(making.take(root / "source/train.json", root)[0], "tar", root)
