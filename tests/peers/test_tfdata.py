from random import Random

import numpy as np

import conforming
import making
from crops import random_crop
from feedrate.loader.batch import CHOSEN

SETTINGS = {"threads": 2, "prefetch": 2, "scaled_decoding": True}


def _crops(one):
    with one.adapter.feed(one.task(proof=True)) as feed:
        return [[crop for batch in feed for crop in batch[CHOSEN]] for _ in range(2)]


def test_crops_are_drawn_as_ours_are_and_anew_in_each_epoch(out):
    plugin, size, count = conforming.installed("tfdata"), (90, 40), 400
    table = making.table_of(out, [making.encoded(making.picture(0, size))] * count)
    folder = making.convert(table, "tfrecord", out)
    one = conforming.subject(folder, plugin, "train", 50, settings=SETTINGS, access="sequential")
    first, second = conforming.run(_crops, one).value
    assert len({*first} & {*second}) < count / 10
    random = Random(0)
    ours, drawn = (
        np.array([random_crop(random.random, *size) for _ in range(20_000)]),
        first + second,
    )
    assert (abs(np.mean(drawn, 0) - ours.mean(0)) < 0.15 * ours.std(0)).all()
    assert np.allclose(np.std(drawn, 0), ours.std(0), rtol=0.15)
