"""A folder of numbered pictures for each video. They are stored unchanged, in a zip file."""

import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.media.images import named_like_image
from feedrate.sources.kinds.loose import read_folder
from feedrate.sources.listing import Entry, folder_of
from feedrate.sources.reading import VIDEO, Blob, Incoming, Reading, Skip
from feedrate.sources.scan.staging import read_part

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)", re.DOTALL)


def _in_order(names: list[str]) -> list[str]:
    """By their last numbers, which must rise in even steps."""
    series, numbered = set(), []
    for name in names:
        if not (match := _NUMBERED.fullmatch(os.path.splitext(name)[0])):
            raise BadSample(f"its frame {quoted(name)} has no number")
        series.add((match[1], match[3]))
        if len(series) > 1:
            raise BadSample(
                f"{quoted(names[0])} and {quoted(name)} are not frames of one series. The option "
                "files chooses"
            )
        numbered.append((int(match[2]), name))
    numbered.sort()
    steps = {after: later - number for (number, _), (later, after) in pairwise(numbered)}
    usual = max(1, min(steps.values(), default=1))
    if odd := next((name for name, step in steps.items() if step != usual), None):
        raise BadSample(f"a frame is missing or doubled before {quoted(odd)}")
    return [name for _, name in numbered]


def _zipped(folder: str, names: list[str]) -> Blob:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in _in_order(names):
            member = zipfile.ZipInfo(os.fsencode(name).decode(errors="replace"))  # with no date
            archive.writestr(member, read_part(os.path.join(folder, name), None, None))
            limits.check_sample(file.tell())
    return Blob(file.getvalue(), VIDEO)


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    frames, others = defaultdict[str, list[str]](list), list[Entry]()
    for entry in reading.entries():
        is_frame = (entry.is_file or entry.bad) and named_like_image(entry.path)
        if is_frame and (folder := folder_of(entry.path)):
            frames[folder[:-1]].append(entry.path[len(folder) :])
        else:
            others.append(entry)
    if not frames:
        raise FeedrateError(f"source {quoted(reading.path)} has no folder of frames.")
    entries = [*(own for own in others if own.path[:-1] not in frames), *map(Entry, frames)]

    def value_of(path: str) -> partial[Blob]:
        return partial(_zipped, os.path.join(reading.folder, path), frames[path])

    return read_folder(reading, "video", VIDEO, frames.__contains__, entries, value_of)
