"""Marks the stages of loading for the profiler. Without one, a mark does nothing."""

from contextlib import ContextDecorator
from typing import ClassVar, Protocol


class StageTimer(Protocol):
    def enter(self, name: str, waits: bool) -> None: ...

    def leave(self) -> None: ...

    def reassign(self, name: str, cpu_s: float) -> None: ...


class Stage(ContextDecorator):
    """With `waits`, another thread's time may already cover this one's."""

    timer: ClassVar[StageTimer | None] = None

    def __init__(self, name: str, waits: bool = False) -> None:
        self.name, self.waits = name, waits

    def __enter__(self) -> None:
        if Stage.timer:
            Stage.timer.enter(self.name, self.waits)

    def __exit__(self, *_: object) -> None:
        if Stage.timer:
            Stage.timer.leave()

    def took(self, cpu_s: float) -> None:
        """Claims this much of the current stage, for a kernel that has timed its own parts."""
        if Stage.timer and cpu_s:
            Stage.timer.reassign(self.name, cpu_s)


READING = Stage("read")
REQUESTING = Stage("read", waits=True)
DECODING = Stage("decode")
CROPPING = Stage("crop")
RESIZING = Stage("resize")
TRANSFORMING = Stage("transform")
JITTERING = Stage("jitter")
FLIPPING = Stage("flip")
MOVING_BOXES = Stage("boxes")
RESAMPLING = Stage("resample")
CUTTING = Stage("cut")
USER_FUNCTION = Stage("function")
COLLATING = Stage("collate")
TRANSFERRING = Stage("transfer")
