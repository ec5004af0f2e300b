"""`train` on clips with colour jitter, and on audio, against the `torch` loader."""

import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import soundfile
from numpy.typing import NDArray
from PIL import Image

from feedrate.sources import kinds
from feedrate.sources.reading import Reading
from feedrate.sources.registry import AUTO
from feedrate.sources.scan.parts import join_parts
from speed.cells import Rival
from speed.data import Bench
from speed.ratios import Ratio, in_turns

_WIDTH, _HEIGHT, _PAN = 640, 480, 2  # the pan is in pixels a frame, along each axis
_VIDEOS, _FRAMES, _CLIPS_A_BATCH = 16, 5, 4
_SOUNDS, _RATE = 1536, 8000  # as in the spoken digits, and half of what the loaders deliver


def _png(pixels: NDArray[Any]) -> bytes:
    """By OpenCV, as TartanAir's are."""
    return cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()


def _jpg(pixels: NDArray[Any]) -> bytes:
    """At the quality of the variant `jpeg`."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def _videos(bench: Bench, ending: str, source: Path) -> Path:
    """A slow pan over each of some photos."""
    paths = sorted(p for p in bench.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    count, encode = max(8, int(_VIDEOS * bench.scale)), {"png": _png, "jpg": _jpg}[ending]
    videos: dict[str, list[dict[str, str]]] = {}
    for video, path in enumerate(islice(cycle(paths[:: len(paths) // count or 1]), count)):
        size = _WIDTH + _PAN * _FRAMES, _HEIGHT + _PAN * _FRAMES
        scene = np.asarray(Image.open(path).convert("RGB").resize(size))
        for at in range(0, _PAN * _FRAMES, _PAN):
            name = f"{video:03d}_{at:03d}.{ending}"
            (source / name).write_bytes(encode(scene[at : at + _HEIGHT, at : at + _WIDTH]))
            videos.setdefault(f"{video:03d}", []).append({"image_rel_path": name})
    (listing := source / "videos.json").write_text(json.dumps({"type": "video", "ann": videos}))
    return listing


def _sounds(bench: Bench, source: Path) -> Path:
    """Noisy tones of about a second."""
    random = np.random.default_rng(0)
    for number in range(max(512, int(_SOUNDS * bench.scale))):
        seconds = np.arange(int(_RATE * random.uniform(0.7, 1.3))) / _RATE
        tone = 0.4 * np.sin(2 * np.pi * random.uniform(100, 1000) * seconds)
        wave = tone + random.normal(0, 0.02, len(tone))
        soundfile.write(source / f"{number:05d}.wav", wave, _RATE, "PCM_16")
    return source


def as_tar(bench: Bench, name: str, write: Callable[[Path], Path]) -> Path:
    """`write` fills a folder, and gives the source in it."""

    def make(folder: Path) -> None:
        (source := folder / "source").mkdir()
        inventory = kinds.list_source(AUTO, Reading(write(source), {}), folder / "scan")
        table = join_parts(inventory, 0, folder / "samples.parquet", folder / "skipped.csv").table
        bench.converted(table, "tar")

    return bench.once(name, make) / "data" / "tar"


def _rates(bench: Bench, folder: Path, **columns: Any) -> tuple[list[float], list[float]]:
    rivals = {n: Rival(bench, folder, n, "train", **columns) for n in ("feedrate", "torch")}
    rates = in_turns(rivals, bench.rounds)
    return rates["feedrate"], rates["torch"]


def measure(bench: Bench) -> Iterator[Ratio]:
    for kind, ending in (("PNG", "png"), ("JPEG", "jpg")):
        folder = as_tar(bench, f"clips-{ending}", partial(_videos, bench, ending))
        rates = _rates(bench, folder, batch_size=_CLIPS_A_BATCH)
        what = f"`train` on clips of two {kind} frames, with colour jitter"
        yield Ratio(what, "torch with Pillow", *rates, 3)
    rates = _rates(bench, as_tar(bench, "sounds", partial(_sounds, bench)))
    yield Ratio("`train` on WAVs of about a second", "torch with soundfile", *rates)
