"""Decodes audio, mixes it down, resamples it, and cuts or pads it to one length."""

import io
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer
from feedrate.stages import CUTTING, DECODING, RESAMPLING
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.ops import Cut, Draw, Op, Pad, Resample, implementations
from feedrate.workloads.spec import Workload

_WAV_START, _CHUNK = struct.Struct("<4sI8sIHHIIHH"), struct.Struct("<4sI")
_PCM, _MOST_WAV_CHANNELS, _FULL_SCALE = 1, 8, 2**15


def _mono(channels: NDArray[np.float32]) -> NDArray[np.float32]:
    count = channels.shape[1]
    return channels[:, 0] if count == 1 else channels @ np.full(count, 1 / count, "f4")


def decode_sound(data: Buffer) -> tuple[NDArray[np.float32], int]:
    """The mean of the channels, and its rate."""
    import soundfile

    channels, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return _mono(channels), rate


def decode_plain_wav(data: Buffer) -> tuple[NDArray[np.float32], int] | None:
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
    if not (size and rate and 0 < count <= _MOST_WAV_CHANNELS) or size % (2 * count):
        return None
    stored = np.frombuffer(data, "<i2", offset=at + _CHUNK.size).reshape(-1, count)
    return _mono(stored * np.float32(1 / _FULL_SCALE)), rate


class _Wave(NamedTuple):
    values: NDArray[np.float32]
    rate: int


def _resampled(wave: _Wave, op: Resample, choice: None) -> _Wave:
    import soxr

    if wave.rate == op.rate:
        return wave
    with RESAMPLING:
        return _Wave(soxr.resample(wave.values, wave.rate, op.rate), op.rate)


def _cut(wave: _Wave, op: Cut, start: int) -> _Wave:
    with CUTTING:
        piece = wave.values[start : start + op.length]
        if len(piece) < op.length:
            piece = np.concatenate([piece, np.zeros(op.length - len(piece), np.float32)])
    return _Wave(piece, wave.rate)


SOUND_OPS: dict[type[Op], Callable[[_Wave, Any, Any], _Wave]] = {
    Resample: _resampled,
    Cut: _cut,
    Pad: lambda wave, op, choice: wave,
}


def lengths_name(field: str) -> str:
    return f"{field}_lengths"


def padded(name: str, waves: list[Any]) -> dict[str, Any]:
    """A sample with no sound has the length 0."""
    lengths = np.array([0 if wave is None else len(wave) for wave in waves], np.int64)
    rows = np.zeros((len(waves), lengths.max(initial=0)), np.float32)
    for row, wave, length in zip(rows, waves, lengths, strict=True):
        row[:length] = 0 if wave is None else wave
    return {name: rows, lengths_name(name): lengths}


class SoundfileSound(Decoder):
    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self._steps = implementations(SOUND_OPS, workload.ops, "this loader")
        self._pads = Pad() in workload.ops

    def read(self, data: Buffer) -> tuple[NDArray[np.float32], int]:
        return decode_sound(data)

    def decode(self, parts: Any, draw: Draw, position: int, out: Assembly) -> Any:
        """Gives each op's choice."""
        (field,), (data,), choices = self.workload.decoded, parts, []
        if data is None:
            return out.put(field.name, position, None)
        with DECODING:
            wave = _Wave(*self.read(data))
        for step, op in zip(self._steps, self.workload.ops, strict=True):
            choices.append(op.choose(draw, len(wave.values)))
            wave = step(wave, op, choices[-1])
        if field.optional or self._pads:
            out.put(field.name, position, wave.values.copy())
        else:
            out.slot(field.name, position, wave.values.shape, np.float32)[:] = wave.values
        return choices

    def batch(self, outputs: dict[str, Any]) -> dict[str, Any]:
        name = self.workload.decoded[0].name
        return super().batch(outputs | (padded(name, outputs[name]) if self._pads else {}))


class NativeSound(SoundfileSound):
    def read(self, data: Buffer) -> tuple[NDArray[np.float32], int]:
        return decode_plain_wav(data) or decode_sound(data)
