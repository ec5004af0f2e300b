"""Tells which kind of source a path is, from a glance. Where it cannot be sure, it says so."""

import re
from collections import defaultdict
from pathlib import Path

from feedrate.errors import FeedrateError, quoted
from feedrate.formats.claim import CLAIM, INDEX, MANIFEST
from feedrate.sources import signatures
from feedrate.sources.images import media_of, named_like_image
from feedrate.sources.kinds import FOLDER, KINDS
from feedrate.sources.look import glance
from feedrate.storage import Location, S3Path, size_of

_TRAJECTORY = re.compile(
    r"(^|/)(image|depth|seg|flow)(_left|_right|_[lr]cam_\w+)?/\d{6}_\w+\.(png|npy)$"
)
_OPENED = 8  # of the files whose names do not tell, and of the JSON files
_FEW, _FAR_MORE = 10, 4

Kinds = dict[str, list[str]]  # for each, the paths that speak for it


def detect(path: Location, pattern: str | None = None) -> tuple[str, list[str]]:
    """The kind, and notes on what else is there. What is nothing else is a folder of images."""
    if is_file(path):
        return _of_file(path), []
    paths = [found for found in glance(path, pattern) if not found.startswith(f"{INDEX}/")]
    if (path / CLAIM).exists() and (path / MANIFEST).exists() and not pattern:
        return "feedrate", []
    if "./" in paths:
        return "arrays", []
    stated, passed_over = _of_annotations(path, paths)
    if any(map(_TRAJECTORY.search, paths)):
        stated.setdefault("clips", [next(filter(_TRAJECTORY.search, paths))])
    found = stated or _by_kind(path, paths)
    # A list beside the data describes it, and is used when the source names it.
    if len(found) > 1 and not any("parquet" in name for name in found.get("table", [])):
        found.pop("table", None)
    kind = _choose(path, found)
    others = {k: own for k, own in (passed_over | found).items() if k != kind}
    words = ", ".join(f"{KINDS[k].words} ({quoted(own[0])})" for k, own in others.items())
    return kind, [f"Read as {KINDS[kind].words}, not as {words}. The option kind chooses."] * bool(
        words
    )


def _choose(root: Location, found: Kinds) -> str:
    images, rest = found.get(FOLDER, []), {k: own for k, own in found.items() if k != FOLDER}
    if not rest:
        return FOLDER
    if not images or _outweighed(root, images, max(rest.values(), key=len)):
        return _the_only(root, rest)
    # Arrays and archives often lie beside images, and images beside audio, as covers do.
    if len(images) == 1 or len(rest.get("audio", [])) > len(images):
        return _the_only(root, found)
    return FOLDER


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
        return "clips" if re.search(rb'"ann"\s*:', data) else "table"
    if not kind:
        raise FeedrateError(
            f"source {quoted(path)} is {signatures.in_words(data)}, which is no kind of source. "
            f"Unpack it, or say what it is with the source option kind: {', '.join(KINDS)}."
        )
    return kind


def _of_annotations(root: Location, paths: list[str]) -> tuple[Kinds, Kinds]:
    """The JSON files that describe the source, and those that only lie in it."""
    files = [p for p in paths if p.lower().endswith(".json") and p.count("/") <= 2]
    files.sort(key=lambda path: (not re.search("instances|coco|annotation", path), path.count("/")))
    found: tuple[Kinds, Kinds] = {}, {}
    images = sum(map(named_like_image, paths))
    for path in files[:_OPENED]:
        if kind := signatures.of_json(root / path):
            weak = kind == "coco" and not _is_about_them(root, path, images)
            found[weak].setdefault(kind, []).append(path)
    return found


def _is_about_them(root: Location, path: str, images: int) -> bool:
    """Class folders may hold a COCO file with no boxes, or with those of a few images."""
    if re.search(r"(^|/)instances_[^/]*$|\.coco\.json$", path):
        return True
    sample = signatures.json_sample(root / path)
    whole = size_of(root / path) <= len(sample) and "annotation" not in path
    return b'"bbox"' in sample and not (whole and 2 * sample.count(b'"file_name"') < images)


def _by_kind(root: Location, paths: list[str]) -> Kinds:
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

    if len(others) > _FAR_MORE * len(images):
        return True
    store = any(path.endswith("/") for path in others)
    return all("/" not in path for path in images) and (store or size(others) > _FEW * size(images))


def _the_only(root: Location, found: Kinds) -> str:
    kind, *others = sorted(found, key=lambda kind: -len(found[kind]))
    if others and len(found[kind]) <= _FAR_MORE * len(found[others[0]]):
        choices = " or ".join(f"{KINDS[k].words} ({quoted(found[k][0])})" for k in found)
        raise FeedrateError(
            f"source {quoted(root)} may be {choices}. Say which with "
            f"source={{path: ..., kind: {kind}}}, or kind: {' or '.join(others)}."
        )
    return kind
