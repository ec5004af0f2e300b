"""The delivery check's reference takes every step at the ends of its range."""

from dataclasses import replace

import pytest
import timm.data

from contents import subject
from feedrate.bench.check import delivery
from feedrate.records.windows import ReadOptions
from making import convert, jpeg, table_of


@pytest.mark.parametrize("policy", ["rand-m10-n6-p1-inc1", "rand-m0-n6-p1"])
def test_the_strongest_and_the_weakest_randaugment_pass(out, policy):
    transform = timm.data.create_transform(32, is_training=True, auto_augment=policy)
    folder = convert(table_of(out, [*map(jpeg, range(16))]), "tar", out)
    config = subject(folder, "feedrate", "train", 4)
    assert delivery.check(replace(config, view=ReadOptions(transform=transform)))["least_db"] >= 30
