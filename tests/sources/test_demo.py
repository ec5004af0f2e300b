import io

import numpy as np
from PIL import Image

from feedrate.sources import demo


def test_demo_pictures_are_seeded_and_sized_like_imagenet():
    pictures = [demo.picture(0, number) for number in range(80)]
    assert demo.picture(0, 3) == pictures[3] != demo.picture(1, 3)
    assert 90_000 < np.mean([len(data) for data in pictures]) < 135_000
    assert np.median([max(Image.open(io.BytesIO(data)).size) for data in pictures]) == 500
