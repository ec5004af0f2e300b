"""Encodes a video anew as H.264 in MP4: upright, with close key frames, and without its sound."""

import io
import zipfile
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from feedrate.media.decoding import upright
from feedrate.media.video import (
    FRAMES_ZIP,
    open_container,
    plain_frames,
    quarter_turns,
    upright_frame,
    video_media,
)

_RATE = Fraction(30)  # where the video states none
_OPTIONS = {"crf": "20", "preset": "veryfast"}


def _upright_frames(file: io.BytesIO) -> Iterator[Any]:
    import av

    def from_pixels(pixels: Any) -> Any:
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")

    if video_media(file) == FRAMES_ZIP:
        with zipfile.ZipFile(file) as archive:
            yield from (from_pixels(upright(archive.read(own))[0]) for own in archive.infolist())
    else:
        yield from (
            from_pixels(upright_frame(f)) if quarter_turns(f) else f for f in plain_frames(file)
        )


def to_h264(data: bytes, short_side: int | None, keyframe_interval: int) -> bytes:
    """It keeps every frame, at the video's mean rate."""
    import av

    source, rate, target = io.BytesIO(data), _RATE, io.BytesIO()
    if video_media(source) != FRAMES_ZIP:
        container, stream = open_container(source)
        with container:
            rate = (stream.average_rate or _RATE).limit_denominator(1001)
    with av.open(target, "w", "mp4") as output:
        encoder = output.add_stream("libx264", rate, _OPTIONS | {"g": str(keyframe_interval)})
        encoder.codec_context.thread_count = 1  # so that every machine writes the same bytes
        for number, frame in enumerate(_upright_frames(source)):
            if not number:
                scale = min(1.0, (short_side or np.inf) / min(frame.width, frame.height))
                sides = (
                    max(2, round(side * scale / 2) * 2) for side in (frame.width, frame.height)
                )
                encoder.width, encoder.height = sides
            # As the stream states no colour space, a decoder takes these.
            colours = {"dst_colorspace": "ITU601", "dst_color_range": "MPEG"}
            frame = frame.reformat(encoder.width, encoder.height, "yuv420p", threads=1, **colours)
            frame.pts, frame.time_base, frame.pict_type = number, 1 / rate, 0
            output.mux(encoder.encode(frame))
        output.mux(encoder.encode(None))
    return target.getvalue()
