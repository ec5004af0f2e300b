"""Video clips: a record for each frame, with a field for each modality."""

from collections.abc import Iterator

from feedrate.media import signatures
from feedrate.records.fields import CLIPS
from feedrate.sources.kinds.clips import annotations, trajectories
from feedrate.sources.reading import Incoming, Reading, Skip, matches


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    reading.content = CLIPS
    entries, pattern = [*reading.walk(reading.path)], reading.options.get("files")
    if not reading.path.is_dir():
        return annotations.read(reading, [reading.path.name], [])
    documents = [
        entry.path
        for entry in entries
        if not entry.skip
        and entry.path.lower().endswith(".json")
        and matches(entry.path, pattern)
        and signatures.of_json(reading.path / entry.path) == "clips"
    ]
    if documents:
        return annotations.read(reading, documents, entries)
    return trajectories.read(reading, entries)
