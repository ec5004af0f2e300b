"""Tells which kind of source a path is, from a sample of its files, or asks the user."""

import io
import re
from collections import defaultdict
from itertools import chain
from pathlib import Path

from feedrate.errors import FeedrateError, quoted, some
from feedrate.media import other_formats, signatures, tiff
from feedrate.media.images import media_of, named_like_image
from feedrate.media.other_formats import OtherFormat
from feedrate.records.filenames import CLAIM, MANIFEST
from feedrate.sequences import spread
from feedrate.sources.accounting import account_for
from feedrate.sources.copies import folder_in_zip, is_file, is_zip
from feedrate.sources.listing import extension_of, folder_of, stem_of
from feedrate.sources.pairing.lists import lists_in
from feedrate.sources.pairing.patterns import main_field
from feedrate.sources.questions import Options, Question
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO
from feedrate.sources.registry import AUTO, FOLDER, FRAME_FOLDERS, KINDS, PAIRED
from feedrate.sources.splitting import split_named
from feedrate.sources.survey import Survey, survey_of
from feedrate.storage import Location, Readable, S3Path, read_range

_TRAJECTORY = re.compile(
    r"(^|/)(image|depth|seg|flow)(_left|_right|_[lr]cam_\w+)?/\d{6}_\w+\.(png|npy)$"
)
_MAX_OPENED = 8  # of the files whose names do not tell, and of the JSON files
_FEW = 10
_FAR_MORE = 4  # times as many
_LARGEST_TIFF = 1 << 26  # that is fetched from S3 or a zip file, to see what it holds

PathsByKind = dict[str, list[str]]  # by kind, the paths that suggest it


def detect(path: Location, options: Options | None = None) -> tuple[str, list[str]]:
    """The kind, and notes on what else is there. It may raise a `Question`."""
    options = options or {}
    if is_zip(path) and isinstance(path, S3Path):
        return AUTO, []  # until it is downloaded
    if {"window", "dtype"} & {*options} and not (path / MANIFEST).exists():
        return "arrays", []
    if is_zip(path) and isinstance(path, Path):
        return kind_of(survey_of(folder_in_zip(path), options.get("files")), options)
    if is_file(path):
        return _kind_of_file(path), []
    if (path / CLAIM).exists() and (path / MANIFEST).exists() and "files" not in options:
        return "feedrate", []
    return kind_of(survey_of(path, options.get("files")), options)


def kind_of(survey: Survey, options: Options) -> tuple[str, list[str]]:
    paths = survey.paths
    if patterns := options.get("patterns"):
        return account_for(survey, main_field(patterns[0]), options).kind, []
    if "./" in paths:
        return "arrays", []
    stated, incidental = _annotation_files(survey)
    if frames := [*filter(_TRAJECTORY.search, paths)]:
        stated.setdefault("clips", frames[:1])
    if "coco" in stated and (texts := _yolo_files_beyond(survey, stated["coco"])):
        raise _undecided({"coco": stated["coco"], PAIRED: texts})
    found, unread = (stated, {}) if stated else _by_kind(survey)
    _refuse_other_formats(survey, found, unread)
    found = _without_thumbnails(survey, found)
    if len(found) > 1 and not _are_rivals(found.get("table", []), found):
        found.pop("table", None)
    kind = _choose(survey, found)
    others = {k: files for k, files in (incidental | found).items() if k != kind}
    if kind == FOLDER and {"seq_len", "stride"} & {*options}:
        kind = FRAME_FOLDERS
    elif kind in (FOLDER, AUDIO, VIDEO) and found:
        kind = _kind_of_media(survey, kind, found, options)
        others = {} if kind == PAIRED else others
    if not (others := {k: files for k, files in others.items() if k != kind}):
        return kind, []
    rejected = ", ".join(_example(other, paths) for other, paths in others.items())
    return kind, [f"Read as {KINDS[kind].description}, not as {rejected}. The option kind chooses."]


def _without_thumbnails(survey: Survey, found: PathsByKind) -> PathsByKind:
    """Leaves out the images that are named after videos, and asks if there are many others."""
    if VIDEO not in found or FOLDER not in found:
        return found
    stems = {*map(stem_of, found[VIDEO])}
    others = [p for p in found[FOLDER] if {stem_of(p), stem_of(stem_of(p))}.isdisjoint(stems)]
    if _FAR_MORE * len(others) <= len(found[VIDEO]):
        return {kind: paths for kind, paths in found.items() if kind != FOLDER}
    if 2 * survey.count(found[VIDEO]) >= survey.count(found[FOLDER]) and "table" not in found:
        raise _undecided({kind: found[kind] for kind in (VIDEO, FOLDER)})
    return found


def _yolo_files_beyond(survey: Survey, documents: list[str]) -> list[str]:
    """Those of `train`, if the COCO files are only for other splits."""
    covered = {*map(split_named, documents)}
    texts = (path for path in survey.paths if re.search(r"(^|/)labels/.*\.txt$", path))
    in_train = [path for path in texts if split_named(folder_of(path)) == "train"]
    return [] if covered & {None, "train"} else in_train


def _are_rivals(tables: list[str], found: PathsByKind) -> bool:
    """A list beside the data describes it. Only a file that can hold the data may be the data."""
    shards = {path.partition(".")[0] for path in found.get("tar", ())}  # as img2dataset writes both
    return any(
        extension_of(path) in ("parquet", "arrow")
        and path.partition(".")[0] not in shards
        and not path.endswith("metadata.parquet")
        for path in tables
    )


def _kind_of_media(survey: Survey, kind: str, found: PathsByKind, options: Options) -> str:
    account = account_for(survey, IMAGE if kind == FOLDER else kind, options)
    rival = FOLDER if kind == AUDIO else AUDIO
    counts = [survey.count(found.get(one, [])) for one in (kind, rival)]
    if account.kind == kind and counts[1] > max(1, counts[0] / _FAR_MORE):
        raise _undecided({one: found[one] for one in (kind, rival)})
    if account.kind == FOLDER and _are_arrays(survey, found[FOLDER]):
        return "arrays"
    return account.kind


def _are_arrays(survey: Survey, images: list[str]) -> bool:
    tiffs = [path for path in images if extension_of(path) in tiff.EXTENSIONS]
    if 2 * len(tiffs) <= len(images):
        return False
    files = [survey.root / path for path in spread(tiffs, _MAX_OPENED)]
    return tiff.are_arrays([_as_file(file) for file in files])


def _as_file(path: Readable) -> Path | io.BytesIO:
    return path if isinstance(path, Path) else io.BytesIO(read_range(path, 0, _LARGEST_TIFF))


def _example(kind: str, paths: list[str]) -> str:
    return f"{KINDS[kind].description} ({quoted(paths[0])})"


def _choose(survey: Survey, found: PathsByKind) -> str:
    images, rest = found.get(FOLDER, []), {k: files for k, files in found.items() if k != FOLDER}
    if not rest:
        return FOLDER
    if not images or _images_are_incidental(survey, images, max(rest.values(), key=len)):
        return _clear_winner(rest)
    # Arrays and archives often lie beside images, and images beside audio, as covers do.
    if len(images) == 1 or len(rest.get(AUDIO, [])) > len(images):
        return _clear_winner(found)
    return FOLDER


def _refuse_other_formats(
    survey: Survey, found: PathsByKind, unread: dict[OtherFormat, list[str]]
) -> None:
    """Unless they are few beside what we read, or a table names them."""
    data = {kind: paths for kind, paths in found.items() if kind != "table"}
    most = max((survey.count(paths) for paths in data.values()), default=0)
    tables = found.get("table", [])
    if not data and all(extension_of(path) == "txt" for path in tables) and unread:
        tables = [own.path for own in lists_in(survey, tables)]
    for other, paths in sorted(
        unread.items(), key=lambda pair: (not pair[0].is_data, -len(pair[1]))
    ):
        # One file may hold a whole dataset, as a database does.
        is_larger = most < _FEW and survey.size(paths[0]) > sum(
            map(survey.size, chain(*data.values()))
        )
        outweighs = 2 * survey.count(paths) >= most or is_larger
        if (data or tables) and not (other.is_data and outweighs):
            continue
        if not data and (lists_in(survey, tables) or _are_rivals(tables, found)):
            return
        saw = f"it holds {other.what}, such as {quoted(paths[0])}, which feedrate does not read."
        if not data and not tables:
            raise FeedrateError(f"source {quoted(survey.root)}: {saw} {other.advice}")
        answers = {
            f"read only {_example(k, own)}": {"kind": k} for k, own in (data or found).items()
        }
        raise Question(f"{saw} {other.advice}", answers)
    if not found and (paths := survey.paths):
        raise FeedrateError(
            f"source {quoted(survey.root)} holds nothing that feedrate reads. Its files are such "
            f"as {some(spread(paths, 3))}. {other_formats.BY_FUNCTION}"
        )


def _kind_of_file(path: Location) -> str:
    data, named = signatures.head(path), signatures.by_name(path.name)
    if path.name == MANIFEST and isinstance(path, Path) and (path.parent / CLAIM).exists():
        return "feedrate"
    if extension_of(path.name) in tiff.EXTENSIONS and tiff.why_no_picture(_as_file(path)):
        return "arrays"
    if path.name.lower().endswith((".yaml", ".yml")) and re.search(rb"(?m)^names *:", data):
        return PAIRED
    if named in (FOLDER, AUDIO, VIDEO):
        raise FeedrateError(f"source {quoted(path)} is one sample. Give its folder.")
    # A reader says what it expected of a file that only has the name.
    kind = signatures.by_content(data) or named or signatures.of_json(path)
    if not kind and path.name.lower().endswith((".json", ".list", ".tab", ".flist")):
        return "clips" if re.search(rb'"ann"\s*:', data) else "table"
    if not kind and (other := other_formats.by_name(path.name) or other_formats.by_content(data)):
        raise FeedrateError(
            f"source {quoted(path)}: feedrate does not read {other.what}. {other.advice}"
        )
    if not kind:
        raise FeedrateError(
            f"source {quoted(path)} is {signatures.describe_bytes(data)}, which is no kind of "
            f"source. Unpack it, or say what it is with the source option kind: {', '.join(KINDS)}."
        )
    return kind


def _annotation_files(survey: Survey) -> tuple[PathsByKind, PathsByKind]:
    """The JSON files that describe the source, and those that only lie in it."""
    files = [p for p in survey.paths if p.lower().endswith(".json") and p.count("/") <= 3]
    files.sort(key=lambda path: (not re.search("instances|coco|annotation", path), path.count("/")))
    describing: PathsByKind = {}
    incidental: PathsByKind = {}
    images = sum(map(named_like_image, survey.paths))
    for path in files[:_MAX_OPENED]:
        if kind := signatures.of_json(survey.root / path):
            weak = kind == "coco" and not _annotates_the_images(survey, path, images)
            (incidental if weak else describing).setdefault(kind, []).append(path)
    return describing, incidental


def _annotates_the_images(survey: Survey, path: str, images: int) -> bool:
    """Class folders may hold a COCO file with no boxes, or with those of a few images."""
    if re.search(r"(^|/)instances_[^/]*$|\.coco\.json$", path):
        return True
    sample = signatures.json_sample(survey.root / path)
    whole = survey.size(path) <= len(sample) and "annotation" not in path
    return b'"bbox"' in sample and not (whole and 2 * sample.count(b'"file_name"') < images)


def _by_kind(survey: Survey) -> tuple[PathsByKind, dict[OtherFormat, list[str]]]:
    """The files that we read, and those of other formats."""
    found: defaultdict[str | OtherFormat | None, list[str]] = defaultdict(list)
    for path in survey.paths:
        if not re.match(r"(?i)readme|licen[cs]e", path.rpartition("/")[2]):
            found[signatures.by_name(path) or other_formats.by_name(path)].append(path)
    unnamed = found.pop(None, [])
    step = len(unnamed) // _MAX_OPENED + 1
    for first in range(0, len(unnamed), step):  # such as train-00000-of-01024
        data = survey.head(unnamed[first], 1024)
        kind = FOLDER if media_of(data) else signatures.by_content(data)
        found[kind or other_formats.by_content(data)] += unnamed[first : first + step]
    if {*found} <= {None} and (rows := [p for p in unnamed if extension_of(p) == "json"]):
        found["table"] = rows
    kinds = {kind: paths for kind, paths in found.items() if isinstance(kind, str)}
    return kinds, {own: paths for own, paths in found.items() if isinstance(own, OtherFormat)}


def _images_are_incidental(survey: Survey, images: list[str], others: list[str]) -> bool:
    """Whether the images only illustrate the data."""

    def size(paths: list[str]) -> int:
        return sum(survey.size(path) for path in paths[:_FEW] if not path.endswith("/"))

    if len(others) > _FAR_MORE * len(images):
        return True
    if len(images) >= _FEW:
        return False
    store = any(path.endswith("/") for path in others)
    return all("/" not in path for path in images) and (store or size(others) > _FEW * size(images))


def _clear_winner(found: PathsByKind) -> str:
    kind, *others = sorted(found, key=lambda kind: -len(found[kind]))
    if others and len(found[kind]) <= _FAR_MORE * len(found[others[0]]):
        raise _undecided(found)
    return kind


def _undecided(found: PathsByKind) -> Question:
    choices = " or ".join(_example(kind, paths) for kind, paths in found.items())
    return Question(f"it may be {choices}.", {KINDS[k].description: {"kind": k} for k in found})
