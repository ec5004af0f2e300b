"""Each recipe on L, against the same object in a tuned DataLoader, and against DALI on the CPU."""

import json
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from feedrate.bench.isolation import start_fork_server
from feedrate.records.table import Table
from feedrate.sources.kinds import list_source
from feedrate.sources.reading import Reading
from feedrate.sources.scan.parts import join_parts
from speed.cells import Rival
from speed.data import Bench
from speed.gil import outside_kernels
from speed.ratios import Figure, Ratio, in_turns

_USERS = Path(__file__).with_name("users_transforms.py")
_BATCH_SIZE, _OBJECTS, _CLASSES = 32, 7, 20  # COCO has seven objects in a picture


class _Recipe(NamedTuple):
    transform: str
    target: float  # against the DataLoader
    size: int | None = None
    source: str = ""  # of its masks or boxes
    native: bool = True


_RECIPES = {
    "`resnet`": _Recipe("resnet", 3),
    "`deit`": _Recipe("deit", 3),
    "`simclr`": _Recipe("simclr", 3),
    "`dino`": _Recipe("dino", 4),
    "`clip`": _Recipe("clip", 2),
    "`segment` at 512": _Recipe("segment", 2, 512, "masks.csv"),
    "`detect` at 512": _Recipe("detect", 2, 512, "boxes.json"),
    "a crop, then an unknown step": _Recipe(f"{_USERS}:crop_then_unknown", 1.5, native=False),
    "a plain function": _Recipe(f"{_USERS}:plain_function", 1, native=False),
}


def _annotate(photos: Path, folder: Path) -> None:
    """Random ellipses for each photo: as a mask, and as COCO's boxes."""
    random, lines = np.random.default_rng(0), ["image,mask"]
    coco: dict[str, list[Any]] = {"images": [], "annotations": []}
    coco["categories"] = [{"id": n, "name": f"class{n}"} for n in range(1, _CLASSES + 1)]
    for number, photo in enumerate(sorted(photos.rglob("*.jpg"))):
        os.link(photo, folder / photo.name)
        with Image.open(photo) as opened:
            swapped = opened.getexif().get(0x0112, 1) > 4
            mask = Image.new("L", opened.size[::-1] if swapped else opened.size)
        size = {"width": mask.width, "height": mask.height}
        coco["images"].append({"id": number, "file_name": photo.name, **size})
        for corners in np.sort(random.random((_OBJECTS, 2, 2)), axis=1) * mask.size:
            class_id = int(random.integers(1, _CLASSES + 1))
            ImageDraw.Draw(mask).ellipse(corners.ravel().tolist(), class_id)
            box = {"bbox": [*corners[0], *(corners[1] - corners[0])], "category_id": class_id}
            coco["annotations"].append({"id": len(coco["annotations"]), "image_id": number, **box})
        mask.save(folder / f"{photo.stem}.png")
        lines.append(f"{photo.name},{photo.stem}.png")
    (folder / "masks.csv").write_text("\n".join(lines))
    (folder / "boxes.json").write_text(json.dumps(coco))


def _scan(source: Path, folder: Path) -> None:
    inventory = list_source("auto", Reading(source), folder / "scan")
    join_parts(inventory, 0, folder / "samples.parquet", folder / "skipped.csv")


def _table(bench: Bench, source: str) -> Table:
    plain = bench.table("L")
    if not source:
        return plain
    annotated = bench.once("annotated", partial(_annotate, Path(str(plain.root))))
    folder = bench.once(source, partial(_scan, annotated / source))
    return Table(folder / "samples.parquet", annotated, folder / "scan/records.bin")


def measure(bench: Bench) -> Iterator[Ratio | Figure]:
    start_fork_server(["torchvision.transforms.v2", "timm.data"])
    wanted = os.environ.get("FEEDRATE_RECIPES", "").split()
    for what, recipe in _RECIPES.items():
        if wanted and not any(word in what for word in wanted):
            continue
        folder = bench.converted(_table(bench, recipe.source), "tar")
        view: dict[str, Any] = {"transform": recipe.transform}
        view |= {"size": recipe.size} if recipe.size else {}
        rival = partial(Rival, bench, folder, workload="train", view=view, batch_size=_BATCH_SIZE)
        rivals = {
            "ours": rival("feedrate"),
            "DataLoader": rival("torch", fixed={"library": "wids"}),
        }
        rivals |= {"DALI": rival("dali")} if recipe.native else {}
        rates = in_turns(rivals, bench.rounds)
        yield Ratio(what, "a DataLoader", rates["ours"], rates["DataLoader"], recipe.target)
        if recipe.native:
            yield Ratio(what, "DALI", rates["ours"], rates["DALI"], 2)
            yield from outside_kernels(bench, what, folder, 5, batch_size=_BATCH_SIZE, **view)
