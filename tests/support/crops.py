"""The crop that `train` draws for a picture."""

from feedrate.workloads.ops import Flip, RandomResizedCrop, choose_all
from feedrate.workloads.pictures.crops import crop_of

TRAIN = (RandomResizedCrop(224), Flip())


def random_crop(draw, width, height):
    return crop_of(TRAIN, choose_all(TRAIN, draw, (width, height)))
