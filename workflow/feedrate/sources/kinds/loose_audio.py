"""A folder of audio files, laid out as a folder of images would be."""

from collections.abc import Iterator

from feedrate.sources.audio import named_like_audio
from feedrate.sources.kinds.loose import read_folder
from feedrate.sources.reading import AUDIO, Blob, Incoming, Part, Reading, Skip


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    return read_folder(
        reading, "audio file", named_like_audio, lambda path: {AUDIO: Blob(Part(path), AUDIO)}
    )
