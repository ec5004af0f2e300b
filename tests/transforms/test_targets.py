"""Masks and boxes move with their picture, as torchvision's v2 moves them."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Filter
from torchvision.transforms import v2
from torchvision.tv_tensors import BoundingBoxes, Mask

import feedrate
import making
from annotated import SIZE, blobs, grey_png, palette_png, with_boxes, with_masks
from feedrate.sources.scan import check_payloads

PADDED = {Mask: 255, "others": 0}
# With nothing left to chance.
MOVES = {
    "resize": v2.Resize((70, 31)),
    "exact resize": v2.Resize((70, 131), Filter.NEAREST_EXACT),
    "crop and flips": v2.Compose(
        [v2.RandomVerticalFlip(1), v2.CenterCrop(30), v2.RandomHorizontalFlip(1)]
    ),
    "flip and resize": v2.Compose(
        [v2.RandomHorizontalFlip(1), v2.Resize((40, 50)), v2.ColorJitter(0.3)]
    ),
    "pad": v2.Pad((1, 2, 30, 4), PADDED),
    "pad with a class": v2.Pad(3, {Mask: 7, "others": 0}),
    "rotation": v2.RandomRotation((23, 23), Filter.BILINEAR, fill=PADDED),
    "affine": v2.RandomAffine((-9, -9), scale=(0.8, 0.8), shear=(11, 11), fill=PADDED),
}


class Unknown(v2.Identity):
    pass


STORED_AS = {
    "palette": lambda n: palette_png(blobs(n)),
    "grey": lambda n: grey_png(blobs(n)),
    "16 bits": lambda n: making.encoded(Image.fromarray(blobs(n, 900).astype(np.uint16)), "PNG"),
    "array": lambda n: blobs(n).astype(np.uint8),
}


@pytest.fixture(scope="module", params=STORED_AS)
def masked(request, tmp_path_factory):
    return with_masks(tmp_path_factory.mktemp("masks"), map(STORED_AS[request.param], range(6)))


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return with_boxes(tmp_path_factory.mktemp("coco"))


def records_and_batch(folder, transform, **options):
    batch, dataset = (
        next(iter(feedrate.Loader(folder, transform=transform, **options))),
        feedrate.open(folder),
    )
    return [dataset[n] for n in batch["index"].tolist()], batch


def picture_of(record):
    return Image.open(io.BytesIO(record["image"])).convert("RGB")


def classes_of(record):
    mask = record["mask"]
    return np.array(
        mask if isinstance(mask, np.ndarray) else Image.open(io.BytesIO(mask)), np.int32
    )


@pytest.mark.parametrize(
    "rest", [[], [Unknown(), v2.RandomVerticalFlip(1)]], ids=["native", "partly"]
)
@pytest.mark.parametrize("name", MOVES)
def test_a_mask_keeps_its_classes_and_moves_exactly(masked, name, rest):
    records, batch = records_and_batch(
        masked, transform := v2.Compose([MOVES[name], *rest]), threads=0
    )
    for record, made in zip(records, batch["mask"], strict=True):
        assert torch.equal(made.int(), transform(picture_of(record), Mask(classes_of(record)))[1])


@pytest.mark.parametrize("transform", [v1.Pad(4), v2.CenterCrop(100), v2.RandomRotation((45, 45))])
def test_a_mask_is_padded_with_255_whatever_the_picture_is_filled_with(masked, transform):
    assert (records_and_batch(masked, transform)[1]["mask"][:, 0, 0] == 255).all()


def test_a_mask_takes_the_type_that_the_transform_names(masked):
    types = v2.ToDtype({Mask: torch.int64, "others": torch.float32}, scale=True)
    batch = records_and_batch(masked, v2.Compose([v2.ToImage(), types]))[1]
    assert (batch["image"].dtype, batch["mask"].dtype) == (torch.float32, torch.int64)


def test_a_mask_is_left_out_where_python_would_not_move_it(masked):
    with pytest.warns(UserWarning, match='leave out "mask"'):
        assert "mask" not in records_and_batch(masked, v1.Compose([v1.CenterCrop(9), np.array]))[1]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (palette_png(blobs(0)[:-1]), "has 83 × 56 pixels, and its picture 83 × 57"),
        (making.encoded(making.picture(0, SIZE), "PNG"), "must hold one class number"),
    ],
)
def test_a_mask_that_does_not_suit_its_picture_is_an_error_with_its_name(
    tmp_path, monkeypatch, mask, message
):
    """In a dataset from a release whose scan did not look at masks."""
    monkeypatch.setattr(check_payloads.PayloadChecker, "_mask_issue", lambda *_: "")
    with pytest.raises(feedrate.FeedrateError, match=f'"r1": .*{message}'):
        records_and_batch(with_masks(tmp_path, [palette_png(blobs(0)), mask]), "segment")


@pytest.mark.parametrize("rest", [[], [Unknown()]], ids=["native", "partly"])
@pytest.mark.parametrize("name", MOVES)
def test_boxes_move_and_those_that_vanish_take_their_classes_along(coco, name, rest):
    transform = v2.Compose([MOVES[name], *rest, v2.SanitizeBoundingBoxes(2)])
    records, batch = records_and_batch(coco, transform, threads=0)
    for record, boxes, classes in zip(records, batch["boxes"], batch["classes"], strict=True):
        stored = BoundingBoxes(record["boxes"].copy(), format="XYWH", canvas_size=SIZE[::-1])
        target = {
            "boxes": v2.ConvertBoundingBoxFormat("XYXY")(stored),
            "labels": torch.tensor(record["classes"]),
        }
        expected = transform(picture_of(record), target)[1]
        assert torch.equal(classes, expected["labels"])
        assert torch.allclose(boxes, expected["boxes"], atol=1e-3)


@pytest.mark.parametrize(
    "transform", [None, "detect", v2.Compose([v2.Resize((50, 99)), Unknown()])]
)
def test_evaluation_keeps_every_box_and_says_how_to_map_it_back(coco, transform):
    records, batch = records_and_batch(coco, transform, workload="eval")
    assert batch["original_size"].tolist() == [[57, 83]] * 6
    for record, boxes, (left, top, right, bottom) in zip(
        records, batch["boxes"], batch["picture_box"], strict=True
    ):
        origin, scale = (
            torch.tensor([left, top] * 2),
            torch.tensor([83 / (right - left), 57 / (bottom - top)] * 2),
        )
        stored = torch.tensor(record["boxes"]).float().reshape(-1, 4)
        stored[:, 2:] += stored[:, :2]
        assert torch.allclose((boxes - origin) * scale, stored, atol=1e-3)


def test_boxes_in_another_format_are_all_kept(coco):
    transform = v2.Compose([v2.Resize((57, 83)), v2.ConvertBoundingBoxFormat("XYWH"), v2.ToImage()])
    records, batch = records_and_batch(coco, transform, workload="eval", threads=0)
    for record, boxes in zip(records, batch["boxes"], strict=True):
        assert torch.allclose(boxes, torch.tensor(record["boxes"]).reshape(-1, 4), atol=1e-3)
    assert batch["picture_box"].tolist() == [[0, 0, 83, 57]] * 6
