"""Decodes the frames of a clip, from the key frame before it."""

import zlib
from collections.abc import Callable, Hashable, Sequence
from itertools import dropwhile, islice
from typing import Any, BinaryIO

import numpy as np

from feedrate.media.video import Timeline, open_container, plain_frames, timeline_of

# In these, no frame depends on one that is marked as no reference. In HEVC, one may.
_SKIPPING_CODECS = ("h264", "mpeg4")


class ClipReader:
    """It keeps each video's timeline, packed into a few dozen bytes where the rate is steady.

    With `skips`, it passes over the frames that are neither wanted nor needed for others.
    """

    def __init__(self, skips: bool) -> None:
        self._skips, self._timelines = skips, dict[Hashable, list[bytes]]()

    def _timeline(self, key: Hashable, file: BinaryIO) -> Timeline:
        if key not in self._timelines:
            container, stream = open_container(file)
            with container:
                steps = (np.diff(times, prepend=0) for times in timeline_of(container, stream))
                self._timelines[key] = [zlib.compress(own.tobytes(), 1) for own in steps]
        unpacked = map(zlib.decompress, self._timelines[key])
        return Timeline(*(np.frombuffer(steps, np.int64).cumsum() for steps in unpacked))

    def frames(self, key: Hashable, file: BinaryIO, choose: Callable[[int], range]) -> list[Any]:
        """`key` stands for the file. From its number of frames, `choose` gives those wanted."""
        timeline = self._timeline(key, file)
        wanted = choose(len(timeline.frames))
        if len(timeline.keys):
            times = timeline.frames[wanted.start : wanted.stop : wanted.step].tolist()
            start = int(timeline.keys[timeline.keys.searchsorted(times[0], "right") - 1])
            if found := self._from_key_frame(file, start, times):
                return found
        found = [*islice(plain_frames(file), wanted.start, wanted.stop, wanted.step)]
        return found or [*plain_frames(file)][-1:]  # some packets held no frame

    def _from_key_frame(self, file: BinaryIO, start: int, times: Sequence[int]) -> list[Any]:
        """Nothing, if seeking does not lead to all of them."""
        container, stream = open_container(file, briefly=True)
        with container:
            codec, waiting, found = stream.codec_context, {*times}, dict[int, Any]()
            skips = self._skips and codec.name in _SKIPPING_CODECS
            container.seek(start, stream=stream)
            for packet in dropwhile(lambda own: own.pts != start, container.demux(stream)):
                if skips:
                    codec.skip_frame = "DEFAULT" if packet.pts in waiting else "NONREF"
                waiting.discard(packet.pts)
                frames = codec.decode(packet)
                if not waiting:
                    frames += codec.decode(None)  # those that it holds back, to put them in order
                found |= {frame.pts: frame for frame in frames if frame.pts in times}
                if not waiting:
                    break
        return [found[time] for time in times] if len(found) == len(times) else []
