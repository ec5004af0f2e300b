"""A trained model cannot tell our batches from a DataLoader's. It downloads the model."""

import os
from pathlib import Path

import pytest
import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

import feedrate
import making


@pytest.mark.exhaustive
@pytest.mark.skipif("FEEDRATE_PHOTOS" not in os.environ, reason="no ImageNet in class folders")
def test_a_pretrained_resnet_scores_as_it_does_in_a_dataloader(out, record_property):
    photos = Path(os.environ["FEEDRATE_PHOTOS"])
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    @torch.inference_mode()
    def accuracy(batches):
        right = [model(images).argmax(1) == labels for images, labels in batches]
        return 100 * torch.cat(right).double().mean().item()

    folder = making.convert(making.scan(photos, out)[0], "tar", out)
    loader = feedrate.Loader(folder, 50, "eval", transform=transform)
    ours = accuracy((batch["image"], batch["label"]) for batch in loader)
    theirs = accuracy(DataLoader(ImageFolder(photos, transform), 50))
    record_property("accuracy", (ours, theirs))
    assert theirs > 50 and ours == pytest.approx(theirs, abs=0.3001)
