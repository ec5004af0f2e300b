"""`train` and `eval` for audio: decode, mix down, resample, and cut or pad to one length."""

import io
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer
from feedrate.records.fields import Field
from feedrate.workloads.assembly import Assembly


def decode(data: Buffer) -> tuple[NDArray[np.float32], int]:
    """The mean of the channels, and its rate."""
    import soundfile

    channels, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    count = channels.shape[1]
    return channels[:, 0] if count == 1 else channels @ np.full(count, 1 / count, "f4"), rate


@dataclass(frozen=True)
class Sound:
    fields: tuple[Field, ...]
    rate: int
    length: int
    channels_last: tuple[str, ...] = ()

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> Any:
        """Gives where the piece starts, at the new rate."""
        import soxr

        (field,), (data,) = self.fields, parts
        if data is None:
            return out.put(field.name, position, None)
        wave, rate = decode(data)
        if rate != self.rate:
            wave = soxr.resample(wave, rate, self.rate)
        spare = max(len(wave) - self.length, 0)
        start = random.randrange(spare + 1) if random else spare // 2
        piece = wave[start : start + self.length]
        if field.optional:
            room = out.put(field.name, position, np.empty(self.length, np.float32))
        else:
            room = out.slot(field.name, position, (self.length,), np.float32)
        room[: len(piece)], room[len(piece) :] = piece, 0
        return start
