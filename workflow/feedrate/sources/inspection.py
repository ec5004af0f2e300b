"""How a source would be read, from its reader's own records. A large source is sampled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedrate import console
from feedrate.console import counted
from feedrate.containers.detection import CONTAINERS
from feedrate.errors import BadSample, quoted, some
from feedrate.media import audio, images, signatures
from feedrate.records.fields import LABEL
from feedrate.records.tiling import Tiling
from feedrate.sequences import for_each
from feedrate.sources import kinds
from feedrate.sources.copies import folder_in_zip, is_file, is_zip
from feedrate.sources.listing import Entry, extension_of, folder_of, stem_of
from feedrate.sources.pairing.lists import pattern_for
from feedrate.sources.questions import Options
from feedrate.sources.reading import Blob, Block, Incoming, Part, Reading, Skip
from feedrate.sources.scan.staging import values_of
from feedrate.sources.splitting import split_named
from feedrate.sources.survey import Survey, survey_of
from feedrate.storage import AT_ONCE, Location, ZipPath, download, read_range, size_of
from feedrate.storage.cassandra_url import CassandraUrl

EXAMPLES, COPY = 3, "source"
_NOT_BY_FILE = ("table", "coco", *CONTAINERS)  # their records are not their files
_MOST_FILES, _MOST_SHARD_BYTES, _MOST_TABLE_BYTES = 20_000, 200_000_000, 2_000_000
_SAMPLED_ROWS, _MOST_RECORDS, _OPENED = 500, 100_000, 200
_MOST_COPIED, _LEAST_COPIED, _MOST_COPIED_BYTES = 3000, 8, 50_000_000  # the latter two of one sort
_SHOWN_VALUES = 8


@dataclass
class Inspection:
    kind: str
    found: str = ""
    sampled: str = ""  # what was looked at, unless it was all
    estimated: bool = False  # the counts are for the whole source, and not for the sample
    splits: Counter[str] = field(default_factory=Counter)
    fields: dict[str, str] = field(default_factory=dict)  # each with its type
    classes: list[str] = field(default_factory=list)
    examples: list[tuple[str, str, dict[str, str]]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tiling: Tiling = ()


def needs_copy(path: Location | CassandraUrl) -> bool:
    return is_zip(path) or not isinstance(path, Path)


def inspect_source(
    path: Location | CassandraUrl, kind: str, options: Options, scratch: Path | None
) -> Inspection:
    """Some files are copied into `scratch` if the source `needs_copy`."""
    if isinstance(path, CassandraUrl):
        assert scratch
        return _read(Inspection(kind), Reading(scratch, dict(options), url=str(path)), scratch, {})
    root = folder_in_zip(path) if isinstance(path, Path) and is_zip(path) else path
    is_folder = isinstance(root, ZipPath) or not is_file(root)
    survey = survey_of(root, options.get("files")) if is_folder else None
    found, weights = Inspection(kind), dict[str, float]()
    reading = Reading(path if isinstance(path, Path) else Path(), dict(options))
    if survey and _is_large(survey) and kind not in _NOT_BY_FILE:
        weights, reading.sample = survey.weights, _entries([*survey.paths, *survey.unvisited])
    if survey and scratch:
        weights = _copy_sample(survey, scratch / COPY) or weights
        reading.path, reading.sample = scratch / COPY, None
    elif scratch:
        reading.path = scratch / str(root).rpartition("/")[2]
        download(root, reading.path)
    if weights:
        found.sampled = f"{counted(len(weights), 'file')} from all over it"
        found.estimated = kind not in _NOT_BY_FILE
    found.sampled = _shorten(reading, kind, survey) or found.sampled
    return _read(found, reading, scratch or Path(), weights)


def _read(
    found: Inspection, reading: Reading, scratch: Path, weights: dict[str, float]
) -> Inspection:
    _count(found, kinds.open_source(found.kind, reading, scratch / COPY), weights)
    found.kind, found.found, found.notes = reading.kind, reading.found, reading.notes
    found.tiling = reading.schema.tiling if reading.schema else ()
    found.classes = [*filter(None, reading.classes)] or found.classes
    for _, _, values in found.examples:
        if values.get(LABEL, "").isdecimal() and int(values[LABEL]) < len(reading.classes):
            values[LABEL] += f" ({quoted(reading.classes[int(values[LABEL])])})"
    return found


def _is_large(survey: Survey) -> bool:
    return survey.count(survey.paths) > (_MOST_FILES // 4 if survey.unvisited else _MOST_FILES)


def _shorten(reading: Reading, kind: str, survey: Survey | None) -> str:
    """Makes it read only the start of large tables, or some of many shards. Says which."""
    paths = survey.paths if survey else [reading.path.name]
    own = [path for path in paths if signatures.by_name(path) == kind or "." not in path]
    files = [reading.folder / path for path in (own or paths)[:1000]]
    size = sum(file.stat().st_size for file in files if file.is_file())
    if kind == "table" and size > _MOST_TABLE_BYTES:
        reading.most_rows = _SAMPLED_ROWS
        return f"the first {_SAMPLED_ROWS} rows of each table"
    if kind in CONTAINERS and size > _MOST_SHARD_BYTES and len(own) > 1:
        firsts = {split_named(path): path for path in reversed(own)}
        reading.options = {**reading.options, "files": pattern_for(sorted(firsts.values()))}
        return f"the first shard of each split, of {len(own):,} in all"
    return ""


def _entries(paths: Iterable[str]) -> list[Entry]:
    """As a walk gives them."""
    every = {path[: end + 1] for path in paths for end in range(len(path)) if path[end] == "/"}
    return [Entry(path) for path in sorted(every.union(paths), key=lambda p: p.split("/"))]


def _copy_sample(survey: Survey, folder: Path) -> dict[str, float]:
    """If that is only a part of the source, gives how many files each of its own stands for."""
    sorts = defaultdict(list)
    for path in (path for path in survey.paths if not path.endswith("/")):
        sorts[folder_of(path), extension_of(path), split_named(stem_of(path))].append(path)
    most = max(_LEAST_COPIED, _MOST_COPIED // max(1, len(sorts)))
    weights: dict[str, float] = {}
    for alike in sorts.values():
        each = max(1, min(most, _MOST_COPIED_BYTES // (1 + survey.size(alike[0]))))
        weights |= dict.fromkeys(alike[:each], survey.count(alike) / len(alike[:each]))
    folder.mkdir()
    threads = 1 if isinstance(survey.root, ZipPath) else AT_ONCE
    for_each(lambda path: download(survey.root / path, folder / path), weights, threads)
    return weights if any(weight > 1 for weight in weights.values()) else {}


def _count(found: Inspection, items: Iterator[Incoming | Skip], weights: dict[str, float]) -> None:
    counts, names, opened = defaultdict[str, float](float), set[str](), Counter[str]()
    skips: list[Skip] = []
    for item in islice(items, _MOST_RECORDS):
        if isinstance(item, Incoming) and opened[item.split] < _OPENED:
            opened[item.split] += 1
            item = _opened(found, item)
        if isinstance(item, Skip):
            # The partner of a file in the sample may lie outside it.
            skips += [] if item.bad and weights else [item]
            continue
        counts[item.split] += weights.get(item.name, 1)
        if not callable(item.values) and isinstance(label := item.values.get(LABEL), str):
            names.add(label)
    if next(items, None):
        found.sampled, found.estimated = f"its first {_MOST_RECORDS:,} entries", False
    found.splits = Counter({split: round(count) for split, count in counts.items()})
    found.examples = found.examples[:: max(1, len(found.examples) // EXAMPLES)][:EXAMPLES]
    found.classes, found.left_out = sorted(names), [*_grouped(skips)]
    found.fields |= {LABEL: "int"} if names else {}


def _opened(found: Inspection, record: Incoming) -> Incoming | Skip:
    try:
        values = {name: described(value) for name, value in values_of(record).items()}
    except BadSample as error:
        return Skip(record.name, str(error), True)
    found.fields |= {name: kind for name, (kind, _) in values.items() if name not in found.fields}
    found.examples.append((record.name, record.split, {n: own for n, (_, own) in values.items()}))
    return record


def _grouped(skips: list[Skip]) -> Iterator[str]:
    if bad := [skip for skip in skips if skip.bad]:
        yield f"{counted(len(bad), 'bad sample')}, such as {quoted(bad[0].name)}: {bad[0].reason}"
    by_reason = defaultdict(list)
    for skip in (skip for skip in skips if not skip.bad):
        by_reason[skip.reason].append(skip.name)
    for reason, names in sorted(by_reason.items(), key=lambda pair: -len(pair[1])):
        yield f"{some(names, 2)}: {reason}"


def described(value: Any) -> tuple[str, str]:
    """A value's type, and the value in a few words."""
    if isinstance(value, Block | np.ndarray):
        dtype = np.dtype(value.dtype)
        shown = f"{dtype.name}{[*value.shape]}"
        if isinstance(value, np.ndarray) and 0 < value.size <= _SHOWN_VALUES:
            shown = str((value.astype(float).round(2) if dtype.kind == "f" else value).tolist())
        return f"array of {dtype.name}", shown
    if isinstance(value, str):
        return "text", quoted(value if len(value) <= 60 else f"{value[:59]}…")
    if not isinstance(value, Blob | bytes):
        return "float" if isinstance(value, float | np.floating) else "int", str(value)
    data = value.data if isinstance(value, Blob) else value
    if isinstance(data, Part):
        try:
            start = read_range(Path(data.path), data.offset or 0, 64)
            size = size_of(Path(data.path)) if data.size is None else data.size
        except OSError as error:
            raise BadSample(f"cannot be read: {error.strerror}") from None
    else:
        start, size = data[:64], len(data)
    media = (
        getattr(value, "media", "") or images.media_of(start) or audio.media_of(start) or "bytes"
    )
    return media, f"{media} of {console.size(size)}"
