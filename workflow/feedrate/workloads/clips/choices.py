"""What is chosen at random for a clip. Every backend jitters, and then flips all modalities."""

from typing import NamedTuple

from feedrate.workloads.jitter import UNCHANGED, Jitter
from feedrate.workloads.ops import ColourJitter, Draw, Flip, Op, choose_all, implementations
from feedrate.workloads.spec import Workload

CLIP_OPS: dict[type[Op], str] = {ColourJitter: "jitters", Flip: "flips"}  # what each one chooses


class ClipChoice(NamedTuple):
    jitters: tuple[Jitter, ...]  # one for each frame
    flips: tuple[bool, bool] = (False, False)  # left to right, and upside down


def choose_for_clip(workload: Workload, draw: Draw) -> ClipChoice:
    names = implementations(CLIP_OPS, workload.ops, "this loader")
    chosen = dict(zip(names, choose_all(workload.ops, draw, workload.frames), strict=True))
    return ClipChoice((UNCHANGED,) * workload.frames)._replace(**chosen)
