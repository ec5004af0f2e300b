"""TartanAir v1 trajectories named by an annotation JSON. All but the first are in a zip."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.clips import frame, png

LENGTHS = (16, 14, 12)


def _npy(array: NDArray[Any]) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def files_of(video: int, n: int, last: bool) -> dict[str, tuple[str, bytes]]:
    """For each modality of a frame, the path from the trajectory and the bytes."""
    image, depth, seg, flow = frame(video, n)
    still = {
        "image_left": (f"image_left/{n:06d}_left.png", png(image[..., ::-1])),
        "depth_left": (f"depth_left/{n:06d}_left_depth.npy", _npy(depth)),
        "seg_left": (f"seg_left/{n:06d}_left_seg.npy", _npy(seg)),
    }
    moving = {
        "flow_flow": (f"flow/{n:06d}_{n + 1:06d}_flow.npy", _npy(flow)),
        "flow_mask": (f"flow/{n:06d}_{n + 1:06d}_mask.npy", _npy(np.zeros_like(seg))),
    }
    return still if last else still | moving


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    videos: dict[str, list[dict[str, str]]] = {}
    with zipfile.ZipFile(folder / "waves.zip", "w") as archive:
        for video, length in enumerate(LENGTHS):
            frames = videos[name := f"waves/Easy/P{video:03d}"] = []
            for n in range(length):
                frames.append({})
                for modality, (inner, data) in files_of(video, n, n + 1 == length).items():
                    path = f"{name}/{inner}"
                    if video:
                        archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED)
                    else:
                        (folder / path).parent.mkdir(parents=True, exist_ok=True)
                        (folder / path).write_bytes(data)
                    frames[-1][f"{modality}_rel_path"] = f"waves.zip@/{path}" if video else path
    (folder / "train_ann.json").write_text(json.dumps({"type": "video_pretrain", "ann": videos}))
    return sum(LENGTHS)
