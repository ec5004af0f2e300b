"""The sound that a loader should have made: resampled exactly, through the Fourier transform."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.durable import Buffer
from feedrate.workloads.sound import decode

LEAST_DB = 30.0
_BAND = 0.8  # of the lower Nyquist frequency. Above it, every resampler has a filter of its own.
_MARGIN = 4096  # values on each side of the piece
_QUIET = 1e-6  # a power that counts as the signal's, so that silence can be judged


def likeness(made: NDArray[Any], data: Buffer, rate: int, start: int) -> float:
    """The ratio of signal to error in dB, for a piece from `start` at the new rate."""
    wave, stored_rate = decode(data)
    # Both rates have a value at every whole block.
    common = math.gcd(rate, stored_rate)
    given, wanted = stored_rate // common, rate // common
    first = max(0, start - _MARGIN) // wanted
    blocks = (start + len(made) + 2 * _MARGIN) // wanted + 1 - first
    piece = wave[first * given : (first + blocks - 1) * given].astype(np.float64)
    spectrum = np.fft.rfft(piece, (blocks + _MARGIN // wanted) * given)
    resampled = np.fft.irfft(spectrum, (blocks + _MARGIN // wanted) * wanted) * wanted / given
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
