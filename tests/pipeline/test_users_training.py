"""A run with the user's own transform and their own DataLoader."""

import json
import re

import pytest

import feedrate
import making
from feedrate.report.summary import read_summary
from running import snakemake

pytestmark = pytest.mark.slow
TRAIN_PY = """
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

def mirror(picture):
    return picture.transpose(0)

def picky(picture):
    raise KeyError("too dark")

crop = transforms.RandomResizedCrop(32)
train_transform = transforms.Compose([crop, mirror, transforms.ToTensor()])
ragged = transforms.v2.RandomResize(8, 60)

def make_dataloader():
    return DataLoader(ImageFolder("source", train_transform), 16, shuffle=True, num_workers=1)
"""
BRIEF = ("source=source", "preset=quick", "formats=tar", "workloads=train", "diagnose=false")


@pytest.fixture
def home(source):
    making.class_folders(source, 48)
    (source.parent / "train.py").write_text("import torchvision.transforms.v2" + TRAIN_PY)
    return source.parent


def test_the_verdict_sets_the_best_against_the_users_loader_which_can_be_profiled(home):
    given = ("transform=train:train_transform", "baseline=train:make_dataloader")
    given += ("loaders=feedrate,dali", "source={path: source, val_fraction: 0.25}")
    done = snakemake(home, config=(*BRIEF[1:], *given))
    rows = {row["loader"]: row for row in read_summary(home / "results/summary.csv")}
    gain = rows["feedrate"]["samples_per_s"] / rows["yours"]["samples_per_s"]
    answer = json.loads((home / "results/recommendation.json").read_text())
    assert (answer["loader"], answer["speedup_vs_yours"]) == ("feedrate", pytest.approx(gain, 1e-4))
    assert rows["yours"]["reason"] == (
        "its samples were not checked; an epoch of it has 48 samples, and the split here 36"
    )
    assert "no operator for mirror" in rows["dali"]["reason"]
    assert len(feedrate.open(home / "results/data/tar", "val")) == 12
    for text in (
        done.text,
        *((home / "results" / n).read_text() for n in ("report.md", "report.html")),
    ):
        assert "Your loader delivered" in text and "In Python: mirror, ToTensor" in text
    snakemake(home, "profile", config=("profile=yours",))
    stages = next((home / "results/profile").glob("*yours*/stages.csv")).read_text()
    assert "decode," in stages and "transform," in stages

    # With the plain crop, the two do different work. Nothing is converted again for that.
    done = snakemake(home, config=("transform=none", "loaders=feedrate"))
    assert "gives float32 [3, 32, 32], and the recipe uint8 [3, 224, 224]" in done.text
    assert "× your loader" not in done.text and "verify" not in done.jobs


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("transform=train:picky", r'the transform failed on "class\d/\d+.jpg": KeyError'),
        (
            "transform=train:ragged",
            r'the transform failed on "class\d/\d+.jpg": .*cannot be stacked',
        ),
        ("transform=train:absent", 'has no function or object "absent"'),
        ("baseline=train:absent", 'has no function or object "absent"'),
    ],
)
def test_code_that_cannot_work_stops_the_run_once_before_anything_is_converted(
    home, given, message
):
    done = snakemake(home, config=(*BRIEF, given), check=False)
    assert done.code and len(re.findall(message, done.text)) == 1 and "Traceback" not in done.text
    assert not (home / "results/data/tar").exists()
