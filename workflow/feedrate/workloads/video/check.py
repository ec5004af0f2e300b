"""The clip that a loader should have made: from a plain decode that starts at the first frame."""

import io
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from feedrate.errors import Unsupported, Wrong
from feedrate.media.decoding import upright
from feedrate.media.video import FRAMES_ZIP, plain_frames, upright_frame, video_media
from feedrate.workloads.checking import Delivered, Likeness, present_output, psnr
from feedrate.workloads.ops import Clip, implementations
from feedrate.workloads.pictures.check import REFERENCE_OPS
from feedrate.workloads.pictures.crops import output_size
from feedrate.workloads.sound.decoder import lengths_name
from feedrate.workloads.spec import Workload

_MIDDLE_WITHIN = 2  # frames, as an AVI may have packets that hold none


def _frames(data: Any) -> Iterator[Any]:
    """For each, a function that gives its upright pixels."""
    if video_media(file := io.BytesIO(data)) != FRAMES_ZIP:
        return (partial(upright_frame, frame) for frame in plain_frames(file))
    archive = zipfile.ZipFile(file)
    return (lambda own=own: upright(archive.read(own))[0] for own in archive.infolist())


def check_video_clip(workload: Workload, sample: Delivered) -> Likeness:
    (field,), (clip, *ops) = workload.decoded, workload.ops
    if not isinstance(clip, Clip):
        raise Unsupported("the check knows only a video that is first cut to a clip")
    side = output_size(ops)
    if (made := present_output(field, sample, "uint8", (3, clip.length, side, side))) is None:
        return Likeness()
    (start, crop), expected, count = sample.choice, [], 0
    steps, cropped = implementations(REFERENCE_OPS, ops, "the check"), replace(sample, choice=crop)
    wanted = clip.frames(start, start + clip.span)
    for count, pixels_of in enumerate(_frames(sample.stored[field.name]), 1):
        if count - 1 in wanted:
            expected.append(pixels_of())
            for step, op in zip(steps, ops, strict=True):
                expected[-1] = step(expected[-1], op, cropped)
        if clip.at_random and count == wanted.stop:
            break
    if not clip.at_random and abs(start - clip.choose(float, count)) > _MIDDLE_WITHIN:
        raise Wrong(f"the clip of {sample.name} is not its middle")
    if not expected or int(sample.output(lengths_name(field.name))) != len(expected):
        raise Wrong(f"the length of {sample.name} is not that of its clip")
    expected += expected[-1:] * (clip.length - len(expected))
    return Likeness(min(map(psnr, made.transpose(1, 2, 3, 0), expected)))
