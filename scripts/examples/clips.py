"""TartanAir v2 trajectories, in which a smooth texture slides by a known amount."""

from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT = 64, 48
LENGTHS = (24, 20, 16, 2)
# Pixels a frame, to the right and down. The 16-bit files hold multiples of 1/64 exactly.
MOTIONS = ((1.5, -0.75), (-1.25, 1.625), (0.875, 2.25), (-2.125, -1.375))


class Frame(NamedTuple):
    image: NDArray[np.uint8]  # RGB
    depth: NDArray[np.float32]
    seg: NDArray[np.uint8]
    flow: NDArray[np.float32]  # to the next frame: x, then y


def frame(video: int, number: int) -> Frame:
    random, (right, down) = np.random.default_rng(video), MOTIONS[video]
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    x, y = x - number * right, y - number * down

    def waves() -> NDArray[Any]:
        """Between -1 and 1."""
        three = random.uniform((-0.35, -0.35, 0), (0.35, 0.35, 6), (3, 3))
        return np.mean([np.sin(a * x + b * y + phase) for a, b, phase in three], axis=0)

    image = np.rint(128 + 100 * np.dstack([waves(), waves(), waves()])).astype(np.uint8)
    depth, seg = (10 + 8 * waves()).astype(np.float32), (4 + 4 * waves()).astype(np.uint8)
    return Frame(image, depth, seg, np.full((HEIGHT, WIDTH, 2), (right, down), np.float32))


def poses(video: int, length: int) -> str:
    right, down = MOTIONS[video]
    return "".join(f"0 {-n * right:e} {-n * down:e} 0 0 0 1\n" for n in range(length))


def png(array: NDArray[Any]) -> bytes:
    """The channels are in OpenCV's order, as TartanAir's own tools write them."""
    return cv2.imencode(".png", array)[1].tobytes()


def make(folder: Path) -> int:
    for video, length in enumerate(LENGTHS):
        files = {"pose_lcam_front.txt": poses(video, length).encode()}
        for n in range(length):
            image, depth, seg, flow = frame(video, n)
            packed = depth.astype("<f4")[..., None].view(np.uint8)
            files[f"image_lcam_front/{n:06d}_lcam_front.png"] = png(image[..., ::-1])
            files[f"depth_lcam_front/{n:06d}_lcam_front_depth.png"] = png(packed)
            files[f"seg_lcam_front/{n:06d}_lcam_front_seg.png"] = png(seg)
            if n + 1 < length:
                masked = np.dstack([flow * 64 + 32768, np.zeros_like(seg)]).astype(np.uint16)
                files[f"flow_lcam_front/{n:06d}_{n + 1:06d}_flow.png"] = png(masked)
        for name, data in files.items():
            path = folder / f"Waves/Data_easy/P{video:03d}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return sum(LENGTHS)
