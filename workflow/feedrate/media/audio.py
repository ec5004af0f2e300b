"""Tells audio from other files, and intact audio from broken."""

import io
import os
import re

from feedrate import limits

_SIGNATURE = re.compile(
    rb"(?P<wav>(RIFF|RIFX|RF64)....WAVE)|(?P<flac>fLaC)|(?P<ogg>OggS)"
    rb"|(?P<mp3>ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb])",
    re.DOTALL,
)
_EXTENSIONS = (".wav", ".wave", ".flac", ".ogg", ".mp3")
_STREAMED = 0x7FFF0000  # a program that writes to a pipe states a size from here up


def named_like_audio(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _EXTENSIONS


def media_of(data: bytes) -> str | None:
    if data.startswith(b"ID3") and len(data) >= 10:  # a tag, which FLAC may have too
        size = sum(byte << 7 * place for place, byte in enumerate(reversed(data[6:10])))
        return "flac" if data[10 + size : 14 + size] == b"fLaC" else "mp3"
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None


def _is_cut_short(wav: bytes) -> bool:
    """libsndfile would read what there is, and not complain."""
    position = 12
    while wav[:4] == b"RIFF" and position + 8 <= len(wav):
        size = int.from_bytes(wav[position + 4 : position + 8], "little")
        if wav[position : position + 4] == b"data":
            return len(wav) - position - 8 < size < _STREAMED
        position += 8 + size + size % 2
    return False


def defect(data: bytes) -> str | None:
    """Why these bytes would stop a training run, or None."""
    import soundfile

    if not data:
        return "an empty file"
    if not (media := media_of(data)):
        return f"not audio of a type that can be decoded (it starts with {data[:8].hex(' ')})"
    if media == "wav" and _is_cut_short(data):
        return "a truncated WAV"
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            limits.check_sample(4 * sound.frames * sound.channels)
            frames = 0
            while count := len(sound.read(1 << 16, "float32")):
                frames += count
            if media == "flac" and frames < sound.frames:
                return "a truncated FLAC"
    except soundfile.LibsndfileError as error:
        return f"a broken {media.upper()}: {error.error_string.rstrip('.')}"
    return None if frames else "audio with no frames"
