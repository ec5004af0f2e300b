"""Random clips of 16 frames from 360p H.264, cropped to 224 px, against three other decoders."""

import random
import shutil
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from examples.videos import write_video
from feedrate import machine
from feedrate.workloads.ops import RandomResizedCrop
from speed.data import Bench
from speed.handwritten import at_its_best, converted, ours, under_data_loader
from speed.ratios import Failure, Ratio, fastest, in_turns

_WIDTH, _HEIGHT, _FRAMES, _RATE = 640, 360, 300, 30
_DISTINCT, _VIDEOS, _CLIP, _SIDE, _BATCH, _SECONDS = 6, 96, 16, 224, 4, 3.0


def _moving(photo: Path) -> Iterator[Any]:
    """A pan, a zoom and a turn, so that no block merely moves."""
    scene = np.asarray(Image.open(photo).convert("RGB").resize((2 * _WIDTH, 2 * _HEIGHT)))
    for time in np.arange(_FRAMES) / _FRAMES:
        matrix = cv2.getRotationMatrix2D((_WIDTH, _HEIGHT), 20 * time, 0.7 + 0.5 * time)
        matrix[:, 2] -= (_WIDTH * (0.3 + 0.4 * time), _HEIGHT / 2)
        yield cv2.warpAffine(scene, matrix, (_WIDTH, _HEIGHT), borderMode=cv2.BORDER_REFLECT)


def _videos(bench: Bench, interval: int) -> Path:
    """Of ten seconds, with x264's default settings."""
    if not (folder := bench.folder / f"videos-{interval}").exists():
        files = sorted(p for p in bench.photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        paths = [folder.with_suffix(".begun") / f"{number}.mp4" for number in range(_VIDEOS)]
        for path, photo in zip(paths, files[:: len(files) // _DISTINCT][:_DISTINCT], strict=False):
            write_video(path, _moving(photo), g=str(interval))
        for number, path in enumerate(paths[_DISTINCT:]):  # a last box makes each file differ
            shutil.copy(paths[number % _DISTINCT], path)
            path.write_bytes(path.read_bytes() + b"\0\0\0\x0cfree" + number.to_bytes(4))
        paths[0].parent.rename(folder)
    return folder


def _with_pyav(path: str, start: int) -> Iterator[Any]:
    import av
    from av.video.reformatter import VideoReformatter

    with av.open(path) as container:
        stream, converter, count = container.streams.video[0], VideoReformatter(), 0
        stream.codec_context.thread_count = 1
        container.seek(first := round(start / _RATE / stream.time_base), stream=stream)
        for frame in (own for own in container.decode(stream) if own.pts >= first):
            yield converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
            if (count := count + 1) == _CLIP:
                return


def _with_opencv(path: str, start: int) -> Iterator[Any]:
    capture = cv2.VideoCapture(path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    capture.set(cv2.CAP_PROP_POS_FRAMES, start)
    return (cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2RGB) for _ in range(_CLIP))


def _with_torchcodec(path: str, start: int) -> Any:
    from torchcodec.decoders import VideoDecoder

    decoder = VideoDecoder(path, dimension_order="NHWC", seek_mode="approximate")
    return decoder.get_frames_in_range(start, start + _CLIP).data.numpy()


class _Clips:
    """They resize with OpenCV, which is the fastest way, and does not antialias as ours does."""

    def __init__(self, folder: Path, decode: Any) -> None:
        self._paths, self._decode = sorted(map(str, folder.iterdir())), decode

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Any:
        x, y, width, height = RandomResizedCrop(_SIDE).choose(random.random, (_WIDTH, _HEIGHT))
        clip, flip = np.empty((_CLIP, _SIDE, _SIDE, 3), np.uint8), random.random() < 0.5
        frames = self._decode(self._paths[index], random.randrange(_FRAMES - _CLIP + 1))
        for target, pixels in zip(clip, frames, strict=True):
            cv2.resize(pixels[y : y + height, x : x + width], (_SIDE, _SIDE), target)
            if flip:
                cv2.flip(target, 1, target)
        return clip


def measure(bench: Bench) -> Iterator[Ratio | Failure]:
    peers, cores = {"PyAV": _with_pyav, "OpenCV": _with_opencv}, machine.cores()
    if find_spec("torchcodec"):
        peers["torchcodec"] = _with_torchcodec
    else:
        yield Failure("clips of videos", "torchcodec is not installed. It needs FFmpeg too")
    for interval in (250, 30):
        source = _videos(bench, interval)
        loader = ours(converted(source, "tar", source.with_suffix(".data")), batch_size=_BATCH)
        rivals = {"ours": at_its_best("ours", {"defaults": loader}, _SECONDS)}
        for name, decode in peers.items():
            make = partial(under_data_loader, _Clips(source, decode), _BATCH)
            ways = {f"{n} workers": partial(make, n) for n in (cores, 2 * cores)}
            rivals[name] = at_its_best(name, ways, _SECONDS)
        rates = in_turns(rivals, bench.rounds)
        best = fastest({name: rates[name] for name in peers})
        for name in peers:
            what = f"clips of videos, a key frame every {interval}"
            yield Ratio(what, name, rates["ours"], rates[name], 1.5 if name == best else None)
