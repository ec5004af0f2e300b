"""Makes clips with PyAV and Pillow, as a skilled user of a DataLoader would."""

import io
import threading
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray
from PIL import Image

from feedrate.errors import Unsupported
from feedrate.media.decoding import upright
from feedrate.media.images import upright_size
from feedrate.media.orientation import Crop
from feedrate.media.video import FRAMES_ZIP, quarter_turns, video_media
from feedrate.stages import DECODING, RESIZING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.ops import Clip, Draw, choose_all
from feedrate.workloads.pictures.crops import crop_of, output_size
from feedrate.workloads.sound.decoder import lengths_name
from feedrate.workloads.spec import Workload
from feedrate.workloads.video.clip import ClipReader

Pixels = NDArray[np.uint8]
_converters = threading.local()


class ClipChoice(NamedTuple):
    start: int  # its first frame
    crop: Crop


def rgb_of(frame: Any) -> Pixels:
    """As it is stored. A frame's own converter would be set up anew for each."""
    from av.video.reformatter import VideoReformatter

    if not hasattr(_converters, "own"):
        _converters.own = VideoReformatter()
    return _converters.own.reformat(frame, format="rgb24", threads=1).to_ndarray()


def resize_into(pixels: Pixels, turns: int, crop: Crop, target: Pixels) -> None:
    """`crop` is in the picture once it has been turned."""
    x, y, width, height, flip = crop
    part = Image.fromarray(np.rot90(pixels, turns)[y : y + height, x : x + width])
    part = part.resize(target.shape[:2], Image.Resampling.BILINEAR)
    target[...] = np.asarray(part.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if flip else part)


class PyAvVideo(Decoder):
    """A short video's last frame is repeated, and `<field>_lengths` counts the real ones."""

    skips = False  # see `ClipReader`

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        (self.field,), (clip, *self.ops) = workload.decoded, workload.ops
        if not isinstance(clip, Clip):
            raise Unsupported("a video is first cut to a clip")
        self.clip, side = clip, output_size(self.ops)
        self.shape, self.channels_last = (clip.length, side, side, 3), (self.field.name,)
        self._reader = ClipReader(self.skips)

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> ClipChoice | None:
        """Its part is the stored bytes, or a file that has a `key`."""
        (data,), name, starts = parts, self.field.name, list[int]()
        lengths = out.rows(lengths_name(name), (), np.int64)
        if data is None:
            lengths[position] = 0
            return out.put(name, position, None)

        def choose(count: int) -> range:
            starts.append(self.clip.choose(draw, count))
            return self.clip.frames(starts[0], count)

        file: Any = data if isinstance(data, io.IOBase) else io.BytesIO(data)
        with DECODING:
            if are_pictures := video_media(file) == FRAMES_ZIP:
                frames = _members(file, choose)
                size = upright_size(frames[0])
            else:
                key = file.key if file is data else xxhash.xxh3_64_intdigest(data)
                frames = self._reader.frames(key, file, choose)
                size = (frames[0].width, frames[0].height)
                size = size[::-1] if quarter_turns(frames[0]) % 2 else size
        crop = crop_of(self.ops, choose_all(self.ops, draw, size))
        if self.field.optional:
            target = out.put(name, position, np.empty(self.shape, np.uint8))
        else:
            target = out.rows(name, self.shape, np.uint8)[position]
        (self.from_pictures if are_pictures else self.from_frames)(
            frames, crop, target[: len(frames)]
        )
        target[len(frames) :], lengths[position] = target[len(frames) - 1], len(frames)
        return ClipChoice(starts[0], crop)

    def from_frames(self, frames: Sequence[Any], crop: Crop, target: Pixels) -> None:
        with RESIZING:
            for frame, own in zip(frames, target, strict=True):
                resize_into(rgb_of(frame), quarter_turns(frames[0]), crop, own)

    def from_pictures(self, files: Sequence[Any], crop: Crop, target: Pixels) -> None:
        for data, own in zip(files, target, strict=True):
            with DECODING:
                pixels = upright(data)[0]
            with RESIZING:
                resize_into(pixels, 0, crop, own)


def _members(file: BinaryIO, choose: Callable[[int], range]) -> list[Any]:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        return [archive.read(members[number]) for number in choose(len(members))]
