"""Tells videos from other files and intact ones from broken, and finds their frames.

A video is a file that FFmpeg decodes, or a zip file of pictures, which we make of a folder.
"""

import io
import os
import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate import limits
from feedrate.errors import BadSample, describe, quoted
from feedrate.media import images

FRAMES_ZIP = "frames.zip"
_SIGNATURE = re.compile(
    rb"(?P<mp4>....(ftyp(?!avi[fs]|hei|mif1|msf1|M4A|crx)|moov|wide))|(?P<avi>RIFF....AVI )"
    rb"|(?P<webm>\x1a\x45\xdf\xa3.{,50}webm)|(?P<mkv>\x1a\x45\xdf\xa3)",
    re.DOTALL,
)
# Left to guess, FFmpeg would also take a playlist, and open the files that it names.
_DEMUXERS = {"mp4": "mp4", "avi": "avi", "mkv": "matroska", "webm": "matroska"}
_EXTENSIONS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm")
_SEGMENT = b"\x18\x53\x80\x67"  # of Matroska


def named_like_video(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _EXTENSIONS


def container_of(data: bytes) -> str | None:
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None


def video_media(file: BinaryIO) -> str | None:
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    return FRAMES_ZIP if start.startswith(b"PK\3\4") else container_of(start)


def open_container(file: BinaryIO, briefly: bool = False) -> tuple[Any, Any]:
    """With its video stream, which decodes in the calling thread.

    To learn about the stream, FFmpeg decodes its first frames. Opened `briefly`, it does not.
    """
    import av

    demuxer = _DEMUXERS[video_media(file) or ""]
    options = {"probesize": "32"} if briefly else {}
    if briefly and demuxer != "avi":  # whose frames get their times from what the first one says
        options["skip_frame"] = "all"
    container = av.open(file, "r", demuxer, options, metadata_errors="ignore")
    if not (stream := container.streams.best("video")):
        container.close()
        raise BadSample("it has no video stream")
    stream.codec_context.thread_count, stream.codec_context.options = 1, {}
    return container, stream


def plain_frames(file: BinaryIO, strict: bool = False) -> Iterator[Any]:
    """All of them, decoded from the start. If `strict`, damage is an error and not concealed."""
    container, stream = open_container(file)
    with container:
        if strict:
            stream.codec_context.options = {"err_detect": "explode"}
        yield from container.decode(stream)


def quarter_turns(frame: Any) -> int:
    """Counter-clockwise, to make it upright."""
    return round(frame.rotation / 90) % 4


def upright_frame(frame: Any) -> NDArray[np.uint8]:
    return np.rot90(frame.to_ndarray(format="rgb24"), quarter_turns(frame))


class Timeline(NamedTuple):
    """When frames are shown, in their stream's own unit."""

    frames: NDArray[np.int64]
    keys: NDArray[np.int64]  # of the key frames. With none, only decoding tells the frames apart.


def timeline_of(container: Any, stream: Any) -> Timeline:
    """It reads all packets, and decodes none."""
    frames, keys = [], []
    for packet in container.demux(stream):
        if packet.is_keyframe:
            keys.append(packet.pts)
        if packet.size and not packet.is_discard:  # as an edit list cuts off
            frames.append(packet.pts)
    # AVI has no time for a frame that is stored out of turn, and FFmpeg guesses one.
    guessed = container.format.name == "avi" and stream.codec_context.has_b_frames
    if guessed or not keys or None in (*frames, *keys) or len({*frames}) < len(frames):
        return Timeline(np.arange(len(frames)), np.empty(0, np.int64))
    shown = np.sort(np.array(frames, np.int64))
    return Timeline(shown[shown >= min(keys)], np.sort(keys))


def _stated_size(data: bytes, media: str) -> int:
    """By its outermost boxes. FFmpeg would decode what there is, and not complain."""
    if media == "avi":
        size = int.from_bytes(data[4:8], "little")
        return 0 if size == 0xFFFFFFFF else 8 + size
    if media == "mp4":
        end = 0
        while re.fullmatch(rb"[\w ]{4}", data[end + 4 : end + 8]):
            size = int.from_bytes(data[end : end + 4])
            end += (int.from_bytes(data[end + 8 : end + 16]) if size == 1 else size) or len(
                data
            ) - end
        return end
    at = data.find(_SEGMENT) + len(_SEGMENT)
    width = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    size = int.from_bytes(data[at : at + width]) & (unknown := 2 ** (7 * width) - 1)
    return 0 if size == unknown else at + width + size


def _count_pictures(file: BinaryIO) -> int:
    sizes = set()
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            limits.check_sample(member.file_size)
            if defect := images.check(data := archive.read(member)).defect:
                raise BadSample(f"its frame {quoted(member.filename)} is {defect}")
            sizes.add(images.upright_size(data))
            if len(sizes) > 1:
                raise BadSample(f"its frame {quoted(member.filename)} has another size")
        return len(archive.infolist())


def _starts_in_open_group(file: BinaryIO) -> bool:
    """As a piece of a longer video may. Its first frames need others, and are never shown."""
    container, stream = open_container(file, briefly=True)
    with container:
        times = [packet.pts for packet in islice(container.demux(stream), 2) if packet.size]
    return None not in times and times != sorted(times)


def _count_frames(file: BinaryIO) -> int:
    container, stream = open_container(file)
    with container:
        if problem := limits.too_many_pixels(stream.width, stream.height):
            raise BadSample(problem)
        timeline = timeline_of(container, stream)
    frames = plain_frames(file, strict=not _starts_in_open_group(file))
    found = [(f.pts, f.width, f.height, f.is_corrupt) for f in frames]
    if not found:
        raise BadSample("a video with no frames")
    if len({(width, height) for _, width, height, _ in found}) > 1:
        raise BadSample("a video whose frames change their size")
    whole = [time for time, *_, is_corrupt in found if not is_corrupt]
    if len(whole) < len(found) or (len(timeline.keys) and len(whole) != len(timeline.frames)):
        raise BadSample(f"a broken video: {len(whole):,} of {len(timeline.frames):,} frames decode")
    return len(found)


def check_video(data: bytes) -> tuple[str, int]:
    """Its media type and its number of frames. Raises `BadSample` unless all of them decode."""
    if not data:
        raise BadSample("an empty file")
    if not (media := video_media(file := io.BytesIO(data))):
        raise BadSample(f"not MP4, AVI, MKV or WebM (it starts with {data[:8].hex(' ')})")
    if media != FRAMES_ZIP and len(data) < _stated_size(data, media):
        raise BadSample(f"a truncated {media.upper()}")
    try:
        return media, (_count_pictures if media == FRAMES_ZIP else _count_frames)(file)
    except (BadSample, ImportError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or describe(error)
        raise BadSample(f"a broken {media.upper()}: {reason}") from None
