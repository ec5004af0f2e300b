"""The sound that a loader should have made: resampled exactly, through the Fourier transform."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_DB = 30.0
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


def likeness(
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
