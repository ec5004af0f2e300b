"""TartanAir's folders: a trajectory has one for each modality, with numbered files in it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.sources.kinds.clips.frames import Frame, FrameRecords, file_blob
from feedrate.sources.listing import Entry
from feedrate.sources.reading import NOT_IN_FILES, Incoming, Reading, Skip, Value, matches
from feedrate.sources.splitting import splits_of

_FILE = re.compile(
    r"(?:(?P<video>.*)/)?(?P<folder>(?P<role>image|depth|seg|flow)(?:_\w+)?)/"
    r"(?P<number>[0-9]{6})(?:_(?P<to>[0-9]{6}))?(?:_(?P<rest>\w+))?\.(?i:png|jpe?g|npy)",
    re.DOTALL,
)
_POSES = re.compile(r"(?:(?P<video>.*)/)?(?P<field>pose_\w+)\.txt", re.DOTALL)
_NO_FRAME = "not a frame of a trajectory"

Files = dict[int, dict[str, str]]  # paths, by frame number and field


def _field(match: re.Match[str]) -> str:
    if match["folder"] == "flow":  # v1 keeps the flow and its mask in one folder
        return f"flow_{match['rest'] or 'flow'}"
    is_mask = match["role"] == "flow" and match["rest"] == "mask"
    return f"{match['folder']}_mask" if is_mask else match["folder"]


def read(reading: Reading, entries: list[Entry]) -> Iterator[Incoming | Skip]:
    videos: defaultdict[str, Files] = defaultdict(dict)
    poses: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path, _, _, skip, bad in entries:
        match = _FILE.fullmatch(path)
        if path.endswith("/") and not skip:
            continue
        if not path.endswith("/") and not matches(path, reading.options.get("files")):
            yield Skip(path, NOT_IN_FILES)
        elif skip and not (bad and match):
            yield Skip(path, skip, bad and path.endswith("/"))
        elif pose := _POSES.fullmatch(path):
            poses[pose["video"] or ""][pose["field"]] = path
        elif not match:
            yield Skip(path, _NO_FRAME)
        elif match["to"] and int(match["to"]) != int(match["number"]) + 1:
            yield Skip(path, "a flow to other than the next frame")
        else:
            frame = videos[match["video"] or ""].setdefault(int(match["number"]), {})
            if (other := frame.setdefault(_field(match), path)) != path:
                raise FeedrateError(
                    f"{quoted(other)} and {quoted(path)} are the same modality of one frame. "
                    "Choose with the option files, such as files: '*.png'."
                )
    if not videos:
        raise FeedrateError(
            f"source {quoted(reading.path)} has no annotation JSON and no trajectory, with files "
            'such as "image_left/000000_left.png". Give the folder above those, or the JSON.'
        )
    for video in poses.keys() - videos.keys():
        yield from (Skip(path, "poses with no frames") for path in poses[video].values())

    splits = splits_of((f"{video}/" for video in videos), reading.options.get("splits"))
    builder = FrameRecords(reading)
    if len(named := sorted({*splits.values()})) > 1 and "splits" not in reading.options:
        reading.notes.append(
            f"The folders' names give the splits {some(named)}. splits: false makes them one."
        )
    for video, files in videos.items():
        frames, name = [], video or reading.path.name
        values, skips = _values(reading.path, files, poses[video])
        split = splits[f"{video}/"] or "train"
        yield from (skip._replace(split=split) for skip in skips)
        for position, number in enumerate(sorted(files)):
            after_gap = position > 0 and number - 1 not in files
            frames.append(Frame(f"{name}/{number:06d}", values[number], after_gap))
        yield from builder.records(name, split, frames)
    builder.summarise("TartanAir trajectories")


def _values(
    root: Path, files: Files, poses: dict[str, str]
) -> tuple[dict[int, dict[str, Value]], list[Skip]]:
    values: dict[int, dict[str, Value]] = {number: {} for number in files}
    skips = []
    for number, paths in files.items():
        for field, path in paths.items():
            try:
                values[number][field] = file_blob(os.path.join(root, path))
            except BadSample as error:
                skips.append(Skip(path, str(error), True))
    for field, path in poses.items():
        try:
            lines = _poses(root / path, max(files) + 1)
        except BadSample as error:
            skips.append(Skip(path, str(error)))
        else:
            for number in files:
                values[number][field] = lines[number]
    return values, skips


def _poses(path: Path, frames: int) -> Any:
    """Line n belongs to frame n. With another count, that cannot be trusted."""
    try:
        limits.check_sample(path.stat().st_size)
        rows = [line.split() for line in path.read_text("utf-8-sig").strip().splitlines()]
        lines = np.array([[float(word) for word in row] for row in rows], np.float64)
    except OSError as error:
        raise BadSample(f"cannot be read: {error.strerror}") from None
    except ValueError:
        raise BadSample("its lines are not rows of numbers, all of one length") from None
    if len(lines) != frames:
        raise BadSample(f"{len(lines):,} poses for frames 0 to {frames - 1:,}")
    return lines
