"""Tells which kind of source a path is, from a glance. Where it cannot be sure, it says so."""

import re
from collections import defaultdict
from pathlib import Path

from feedrate.errors import FeedrateError, quoted
from feedrate.formats.claim import CLAIM, INDEX, MANIFEST
from feedrate.sources import signatures
from feedrate.sources.images import media_of
from feedrate.sources.kinds import FOLDER, KINDS
from feedrate.sources.look import glance
from feedrate.storage import Location, S3Path, size_of

_TRAJECTORY = re.compile(
    r"(^|/)(image|depth|seg|flow)(_left|_right|_[lr]cam_\w+)?/\d{6}_\w+\.(png|npy)$"
)
_OPENED = 8  # of the files whose names do not tell, and of the JSON files
_FEW, _FAR_MORE = 10, 4


def detect(path: Location, pattern: str | None = None) -> tuple[str, list[str]]:
    """The kind, and notes on what else is there. What is nothing else is a folder of images."""
    if is_file(path):
        return _of_file(path), []
    paths = [found for found in glance(path, pattern) if not found.startswith(f"{INDEX}/")]
    if (path / CLAIM).exists() and (path / MANIFEST).exists() and not pattern:
        return "feedrate", []
    if "./" in paths:
        return "arrays", []
    stated = _of_annotations(path, paths)
    if any(map(_TRAJECTORY.search, paths)):
        stated.setdefault("clips", [next(filter(_TRAJECTORY.search, paths))])
    if stated:
        return _the_only(path, stated), []
    found = _by_kind(path, paths)
    images = found.pop(FOLDER, [])
    # A list beside the data describes it, and is used when the source names it.
    if (images or len(found) > 1) and not any("parquet" in p for p in found.get("table", [])):
        found.pop("table", None)
    if not found:
        return FOLDER, []
    if images and not _outweighed(path, images, max(found.values(), key=len)):
        found = {FOLDER: images} | ({} if len(images) > 1 else found)
        return _the_only(path, found), []
    kind = _the_only(path, found)
    others = [f"{KINDS[k].words} ({quoted(own[0])})" for k, own in found.items() if k != kind]
    return kind, [f"Not read: {', '.join(others)}. The option kind chooses."] * bool(others)


def is_file(path: Location) -> bool:
    if isinstance(path, S3Path):
        return bool(path.key) and next(path.objects(page=1), None) is None and path.exists()
    return path.is_file()


def _of_file(path: Location) -> str:
    data, named = signatures.head(path), signatures.by_name(path.name)
    if path.name == MANIFEST and isinstance(path, Path) and (path.parent / CLAIM).exists():
        return "feedrate"
    if named in (FOLDER, "audio"):
        raise FeedrateError(f"source {quoted(path)} is one sample. Give its folder.")
    # A reader says what it expected of a file that only has the name.
    kind = signatures.by_content(data) or named or signatures.of_json(path)
    if not kind and path.name.lower().endswith((".json", ".list", ".tab", ".flist")):
        return "table"
    if not kind:
        raise FeedrateError(
            f"source {quoted(path)} is {signatures.in_words(data)}, which is no kind of source. "
            f"Unpack it, or say what it is with the source option kind: {', '.join(KINDS)}."
        )
    return kind


def _of_annotations(root: Location, paths: list[str]) -> dict[str, list[str]]:
    files = [p for p in paths if p.lower().endswith(".json") and p.count("/") <= 2]
    files.sort(key=lambda path: (not re.search("instances|coco|annotation", path), path.count("/")))
    found = defaultdict(list)
    for path in files[:_OPENED]:
        if kind := signatures.of_json(root / path):
            found[kind].append(path)
    return dict(found)


def _by_kind(root: Location, paths: list[str]) -> dict[str, list[str]]:
    found: defaultdict[str | None, list[str]] = defaultdict(list)
    for path in paths:
        if not re.match(r"(?i)readme|licen[cs]e", path.rpartition("/")[2]):
            found[signatures.by_name(path)].append(path)
    unnamed = found.pop(None, [])
    step = len(unnamed) // _OPENED + 1
    for first in range(0, len(unnamed), step):  # such as train-00000-of-01024
        data = signatures.head(root / unnamed[first], 1024)
        kind = FOLDER if media_of(data) else signatures.by_content(data)
        found[kind] += unnamed[first : first + step]
    return {kind: own for kind, own in found.items() if kind}


def _outweighed(root: Location, images: list[str], others: list[str]) -> bool:
    """Whether the images only illustrate the data."""
    if len(images) >= _FEW:
        return len(others) > _FAR_MORE * len(images)

    def size(paths: list[str]) -> int:
        there = (root / path for path in paths[:_FEW] if not path.endswith("/"))
        return sum(size_of(path) for path in there if path.exists())

    if len(others) > _FAR_MORE * len(images) or any(path.endswith("/") for path in others):
        return True
    return all("/" not in path for path in images) and size(others) > _FEW * size(images)


def _the_only(root: Location, found: dict[str, list[str]]) -> str:
    kind, *others = sorted(found, key=lambda kind: -len(found[kind]))
    if others and len(found[kind]) <= _FAR_MORE * len(found[others[0]]):
        choices = " or ".join(f"{KINDS[k].words} ({quoted(found[k][0])})" for k in found)
        raise FeedrateError(
            f"source {quoted(root)} may be {choices}. Say which with "
            f"source={{path: ..., kind: {kind}}}, or kind: {' or '.join(others)}."
        )
    return kind
