"""`train` and `eval` for audio: decode, mix down, resample, and cut or pad to one length."""

import io
import struct
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer
from feedrate.records.fields import Field
from feedrate.workloads.assembly import Assembly

_WAV_START, _CHUNK = struct.Struct("<4sI8sIHHIIHH"), struct.Struct("<4sI")
_PCM, _MOST_CHANNELS, _FULL_SCALE = 1, 8, 2**15


def _mixed(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    count = channels.shape[1]
    return channels[:, 0] if count == 1 else channels @ np.full(count, 1 / count, "f4")


def decode(data: Buffer) -> tuple[NDArray[np.float32], int]:
    """The mean of the channels, and its rate."""
    import soundfile

    channels, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return _mixed(channels), rate


def decode_plain(data: Buffer) -> tuple[NDArray[np.float32], int] | None:
    """The same for a whole WAV of 16 bits, or else None. soundfile takes the GIL at each read."""
    if len(data) < _WAV_START.size + _CHUNK.size:
        return None
    start = _WAV_START.unpack_from(data)
    count, rate = start[5:7]
    form = (_PCM, count, rate, 2 * count * rate, 2 * count, 16)
    if start != (b"RIFF", len(data) - 8, b"WAVEfmt ", 16, *form):
        return None
    at = _WAV_START.size
    name, size = _CHUNK.unpack_from(data, at)
    if name == b"LIST" and not size % 2 and at + size + 2 * _CHUNK.size <= len(data):
        name, size = _CHUNK.unpack_from(data, at := at + _CHUNK.size + size)  # FFmpeg adds one
    if (name, size) != (b"data", len(data) - at - _CHUNK.size):
        return None
    if not (size and rate and 0 < count <= _MOST_CHANNELS) or size % (2 * count):
        return None
    stored = np.frombuffer(data, "<i2", offset=at + _CHUNK.size).reshape(-1, count)
    return _mixed(stored * np.float32(1 / _FULL_SCALE)), rate


@dataclass(frozen=True)
class Sound:
    fields: tuple[Field, ...]
    rate: int
    length: int
    ours: bool  # else soundfile reads every file, as for a DataLoader's user
    channels_last: tuple[str, ...] = ()

    def __call__(self, parts: Any, random: Random | None, position: int, out: Assembly) -> Any:
        """Gives where the piece starts, at the new rate."""
        import soxr

        (field,), (data,) = self.fields, parts
        if data is None:
            return out.put(field.name, position, None)
        wave, rate = (self.ours and decode_plain(data)) or decode(data)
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
