"""The sound that a loader should have made: resampled exactly, through the Fourier transform."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.errors import Unsupported, Wrong
from feedrate.workloads.checking import LEAST_DB, Delivered, Likeness, present_output
from feedrate.workloads.ops import Cut, Pad, Resample
from feedrate.workloads.sound.decoder import decode_sound, lengths_name
from feedrate.workloads.spec import Input, Workload

_BAND = 0.8  # of the lower Nyquist frequency. Above it, every resampler has a filter of its own.
_MARGIN = 4096  # values on each side of the piece
_QUIET = 1e-14  # a power that counts as the signal's, so that silence can be judged


def _resampled(piece: NDArray[Any], given: int, wanted: int, aliased: bool) -> NDArray[Any]:
    """From `given` values, with zeros after the piece, to `wanted` over the same time."""
    if not aliased:
        return np.fft.irfft(np.fft.rfft(piece, given), wanted) * wanted / given
    folded = np.zeros(wanted, complex)
    tones = np.rint(np.fft.fftfreq(given) * given).astype(np.int64)
    np.add.at(folded, tones % wanted, np.fft.fft(piece, given))
    return np.fft.ifft(folded).real * wanted / given


def signal_to_error(
    made: NDArray[Any],
    wave: NDArray[Any],
    stored_rate: int,
    rate: int,
    start: int,
    aliased: bool = False,
) -> float:
    """The ratio of signal to error in dB, for a piece from `start` at the new rate.

    With `aliased`, against a resampler that filters nothing out.
    """
    # Both rates have a value at every whole block.
    common = math.gcd(rate, stored_rate)
    given, wanted = stored_rate // common, rate // common
    first = max(0, start - _MARGIN) // wanted
    blocks = (start + len(made) + 2 * _MARGIN) // wanted + 1 - first
    piece = wave[first * given : (first + blocks - 1) * given].astype(np.float64)
    padded = blocks + _MARGIN // wanted
    resampled = _resampled(piece, padded * given, padded * wanted, aliased)
    expected = resampled[start - first * wanted :][: len(made)]
    real = max(0, min(len(made), len(wave) * wanted // given - start))
    if made[real + 2 :].any():
        return 0.0
    # The taper keeps the error that is outside the band from leaking into it.
    taper = np.minimum(1, np.minimum(np.arange(real), np.arange(real)[::-1]) / 64)
    error = np.fft.rfft((made - expected)[:real] * np.sin(taper * np.pi / 2) ** 2, max(real, 1))
    error = error[: math.ceil(len(error) * _BAND * min(1, stored_rate / rate))]
    noise = 2 * float(np.sum(np.abs(error) ** 2)) / max(real, 1) ** 2
    signal = float(np.mean(piece**2)) if len(piece) else 0.0
    return 10 * math.log10((signal + _QUIET) / (noise + _QUIET**2))


def _whole_sound(field: Input, sample: Delivered, rate: int) -> NDArray[Any] | None:
    made, length = (
        np.asarray(sample.output(field.name)),
        int(sample.output(lengths_name(field.name))),
    )
    stored = sample.stored[field.name]
    wave, stored_rate = (np.zeros(0), rate) if stored is None else decode_sound(stored)
    if abs(length - len(wave) * rate / stored_rate) > 1:
        raise Wrong(f"the length of {sample.name} is not that of its sound")
    if made.dtype != np.float32 or made.ndim != 1 or len(made) < length or made[length:].any():
        raise Wrong(f"{sample.name} is not float32 that is padded with silence")
    return None if stored is None else made[:length]


def check_sound(workload: Workload, sample: Delivered) -> Likeness:
    (field,), name = workload.decoded, sample.name
    match workload.ops:
        case (Resample(rate), Cut(length, at_random)):
            made = present_output(field, sample, "float32", (length,))
        case (Resample(rate), Pad()):
            made, at_random = _whole_sound(field, sample, rate), True
        case _:
            raise Unsupported("the check knows only a sound that is resampled, and cut or padded")
    if made is None:
        return Likeness()
    (wave, stored_rate), start = decode_sound(sample.stored[field.name]), sample.choice[-1] or 0
    middle = max(len(wave) * rate // stored_rate - len(made), 0) // 2
    if not at_random and abs(start - middle) > 1:
        raise Wrong(f"the piece of {name} is not its middle")
    if (db := signal_to_error(made, wave, stored_rate, rate, start)) >= LEAST_DB:
        return Likeness()
    folded = signal_to_error(made, wave, stored_rate, rate, start, aliased=True)
    if stored_rate > rate and folded >= max(LEAST_DB / 2, db + 6):
        raise Unsupported(
            f"it lowers a rate without a filter, so high tones fold into the sound: {name} is "
            f"{db:.0f} dB from the reference. Store the audio at {rate:,} Hz to use it"
        )
    raise Wrong(
        f"the sound of {name} differs from the reference's: {db:.0f} dB, under {LEAST_DB:.0f}"
    )
