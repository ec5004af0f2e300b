"""The clip that a loader should have made: colours closely, and other modalities exactly."""

from typing import Any

import numpy as np

from feedrate.errors import Wrong
from feedrate.records.roles import COLOUR, FLOW
from feedrate.workloads.checking import Delivered, Likeness, psnr, same
from feedrate.workloads.modalities import colours, modality_values
from feedrate.workloads.spec import Workload


def check_clip(workload: Workload, sample: Delivered) -> Likeness:
    (jitters, flips), found = sample.choice, []
    axes = [axis for axis, flip in zip((3, 2), flips, strict=True) if flip]

    def clip(frames: list[Any]) -> Any:
        return np.flip(np.stack(frames).transpose(3, 0, 1, 2), tuple(axes))

    for field in workload.decoded:
        stored = sample.stored[field.name]
        if field.role == COLOUR:
            frames = [np.asarray(colours(field, data)) for data in stored]
            matrices = (jitter.matrix.astype(np.float32) for jitter in jitters)
            jittered = [f @ m[:, :3].T + m[:, 3] for f, m in zip(frames, matrices, strict=True)]
            given, expected = sample.output(field.name).numpy(), clip(jittered).clip(0, 255)
            if (given.dtype, given.shape) != (np.uint8, expected.shape):
                raise Wrong(f"the {field.name} of {sample.name} is not uint8 [C, D, H, W]")
            found.append(psnr(given, expected))
            continue
        decoded = [modality_values(field, data) for data in stored]
        for output in decoded[0]:
            expected = clip([frame[output] for frame in decoded])
            if field.role == FLOW and output == field.name:
                signs = 1 - 2 * np.array(flips, expected.dtype)
                expected = expected * signs[:, None, None, None]
            if not same(sample.output(output), expected):
                raise Wrong(f"the {output} of {sample.name} is not exactly the stored one, flipped")
    return Likeness(min(found, default=None))
