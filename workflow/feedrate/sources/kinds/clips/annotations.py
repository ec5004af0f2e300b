"""A JSON file that lists each video's frames, and for each frame the files of its modalities."""

import json
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.sources.kinds.clips.frames import Archives, Frame, FrameRecords, file_blob
from feedrate.sources.listing import Entry
from feedrate.sources.reading import Incoming, Reading, Skip, Value
from feedrate.sources.splitting import splits_of

_TYPES = ("video_pretrain", "video")
_PATH, _EXTRA = "_rel_path", "extra"
_IN_ZIP = re.compile(r"(?is)(.*?\.zip)@/?(.*)")
_UNNAMED = "named by no frame of the annotation files that were read"

Frames = list[dict[str, Any]]  # one video's frames


def read(reading: Reading, names: list[str], entries: list[Entry]) -> Iterator[Incoming | Skip]:
    """`entries` is all that the source holds, if it is a folder."""
    documents = {name: _load(reading, reading.folder / name) for name in names}
    frames = (frame for videos in documents.values() for own in videos.values() for frame in own)
    others = sorted({key for frame in frames for key in frame if not key.endswith(_PATH)})
    if others:
        reading.notes.append(f'The keys {some(others)} are kept as JSON text in "{_EXTRA}".')
    reader, builder = _FrameReader(reading, bool(others)), FrameRecords(reading)
    for name, split in splits_of(names, reading.options.get("splits")).items():
        prefix = f"{os.path.splitext(name)[0]}/" if len(names) > 1 else ""
        for video, listed in documents.pop(name).items():
            own, skips = reader.frames(name, prefix + video, listed)
            yield from (skip._replace(split=split) for skip in skips)
            yield from builder.records(prefix + video, split, own)
    if reader.missed and not reader.found:
        raise FeedrateError(
            f"no file that {quoted(names[0])} names can be used, such as {reader.missed}. "
            "If the paths start from another folder, give it with the option root."
        )
    builder.summarise(
        "an annotation JSON" if len(names) == 1 else f"{len(names):,} annotation JSONs"
    )
    if reader.misplaced_flow:
        reading.notes.append(
            f"By its name, {quoted(reader.misplaced_flow)} does not start at the frame that it is "
            "listed with. Flows are kept with the frames that list them."
        )
    yield from reader.unused([entry for entry in entries if entry.path not in names])


def _load(reading: Reading, path: Path) -> dict[str, Frames]:
    document = limits.load_json(path)
    if not isinstance(document, dict) or not isinstance(videos := document.get("ann"), dict):
        raise FeedrateError(
            f'{quoted(path)} is no annotation JSON: expected "ann" to hold each video\'s frames.'
        )
    if (kind := document.get("type", _TYPES[0])) not in _TYPES:
        raise FeedrateError(
            f"{quoted(path)} has the type {quoted(kind)}. We read {' and '.join(_TYPES)}."
        )
    for video, frames in videos.items():
        if not isinstance(frames, list) or not all(isinstance(one, dict) for one in frames):
            raise FeedrateError(f"{quoted(path)}: {quoted(video)} must be a list of objects.")
        for position, frame in enumerate(frames):
            for key, value in frame.items():
                if key.endswith(_PATH) and not isinstance(value, str | None):
                    raise FeedrateError(
                        f"{quoted(path)}: {quoted(key)} of frame {position} of {quoted(video)} "
                        "must be a path."
                    )
    try:
        limits.check_nesting(videos)
    except BadSample as error:
        raise FeedrateError(f"{quoted(path)} is {error}.") from None
    if others := [key for key in document if key not in ("type", "ann")]:
        reading.notes.append(f"Not kept from {quoted(path.name)}: {some(others)}.")
    return videos


def _paths(frame: dict[str, Any]) -> dict[str, str]:
    return {k.removesuffix(_PATH): path for k, path in frame.items() if k.endswith(_PATH) and path}


def _number(path: str) -> int | None:
    """A frame's number, where a file is named as TartanAir names them."""
    match = re.search(r"(?:^|[/\\@])([0-9]{6})(?:_\w+)?\.\w+$", path)
    return int(match[1]) if match else None


def _after_gaps(numbers: list[int | None]) -> set[int]:
    """The positions of frames that follow a gap. A list of every second frame has none."""
    known = [(position, n) for position, n in enumerate(numbers) if n is not None]
    steps = {at: (b - a) / (at - before) for (before, a), (at, b) in pairwise(known)}
    usual = min(filter(None, steps.values()), key=abs, default=0)
    return {position for position, step in steps.items() if step not in (usual, 0)}


class _FrameReader:
    def __init__(self, reading: Reading, extra: bool) -> None:
        self._reading, self._extra, self._archives = reading, extra, Archives()
        self._owners: dict[tuple[str, str], str] = {}  # by file and member: the JSON
        self._zips: set[str] = set()
        self.found, self.missed, self.misplaced_flow = 0, "", ""

    def frames(self, document: str, video: str, listed: Frames) -> tuple[list[Frame], list[Skip]]:
        root = self._reading.options.get("root") or (self._reading.folder / document).parent
        gaps = _after_gaps([self._number(_paths(frame)) for frame in listed])
        frames, skips = [], [] if listed else [Skip(video, "a video with no frames")]
        for position, frame in enumerate(listed):
            values: dict[str, Value] = {}
            for field, path in _paths(frame).items():
                try:
                    values[field] = self._value(document, str(root), path)
                    self.found += 1
                except BadSample as error:
                    skips.append(Skip(path, f"{error} (frame {position} of {quoted(video)})", True))
                    self.missed = self.missed or f"{quoted(path)} in {quoted(root)}: {error}"
            if self._extra:  # in every frame, so that it leaves no window incomplete
                others = {key: value for key, value in frame.items() if not key.endswith(_PATH)}
                values[f"{_EXTRA}_" if _EXTRA in values else _EXTRA] = json.dumps(others)
            frames.append(Frame(f"{video}/{position:06d}", values, position in gaps))
        return frames, skips

    def _number(self, paths: dict[str, str]) -> int | None:
        stills = (_number(path) for field, path in paths.items() if not field.startswith("flow"))
        if (number := next((n for n in stills if n is not None), None)) is not None:
            for field, path in paths.items():
                if field.startswith("flow") and _number(path) not in (None, number):
                    self.misplaced_flow = self.misplaced_flow or path
        return number

    def _value(self, document: str, root: str, path: str) -> Value:
        path = path.replace("\\", "/")
        outer, inner = match.groups() if (match := _IN_ZIP.fullmatch(path)) else (path, "")
        file = os.path.normpath(os.path.join(root, outer))
        if (other := self._owners.setdefault((file, inner), document)) != document:
            raise FeedrateError(
                f"{quoted(other)} and {quoted(document)} both name {quoted(path)}. "
                "Give one of them as the source, or choose with the option files."
            )
        if file not in self._zips:
            self._reading.watch(file)
        if not match:
            return file_blob(file)
        self._zips.add(file)
        return self._archives.value(file, inner)

    def unused(self, entries: list[Entry]) -> Iterator[Skip]:
        for entry in entries:
            file = os.path.normpath(os.path.join(self._reading.folder, entry.path))
            if file in self._zips and not entry.skip:
                for inner in self._archives.members(file):
                    if (file, inner) not in self._owners:
                        yield Skip(f"{entry.path}@/{inner}", _UNNAMED)
            elif (file, "") not in self._owners and not entry.is_folder:
                yield Skip(entry.path, entry.skip or _UNNAMED)
