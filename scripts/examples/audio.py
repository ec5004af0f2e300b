"""Tones in class folders: mono and stereo, WAV and FLAC, at mixed rates and lengths."""

from pathlib import Path

import numpy as np
import soundfile

PITCHES = {"high": 880, "low": 220, "middle": 440}
_RATES = (8000, 16_000, 22_050, 44_100, 48_000)
_COUNT = 30


def make(folder: Path) -> int:
    for number in range(_COUNT):
        name, rate = sorted(PITCHES)[number % len(PITCHES)], _RATES[number % len(_RATES)]
        times = np.arange(int(rate * (0.2 + 0.02 * number))) / rate
        tone = np.sin(2 * np.pi * PITCHES[name] * times + number)
        wave = np.stack([0.6 * tone, 0.2 * tone], axis=1) if number % 2 else 0.4 * tone
        hiss = np.random.default_rng(number).normal(0, 0.002, wave.shape)
        (folder / name).mkdir(parents=True, exist_ok=True)
        ending = "wav" if number % 4 < 2 else "flac"
        soundfile.write(folder / name / f"{number:02d}.{ending}", wave + hiss, rate)
    return _COUNT
