"""Finds the source's table files, and opens each with the reader of its format."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from feedrate.errors import FeedrateError, quoted, some
from feedrate.media import signatures
from feedrate.sources.kinds.table import path_lists
from feedrate.sources.kinds.table.delimited import open_delimited
from feedrate.sources.kinds.table.json_rows import open_json
from feedrate.sources.kinds.table.table_file import TableFile
from feedrate.sources.kinds.text_file import WINDOWS, open_text
from feedrate.sources.listing import Entry
from feedrate.sources.pairing.lists import (
    HUB_METADATA,
    FileList,
    lists_in,
    pattern_for,
    split_lists,
)
from feedrate.sources.questions import Question
from feedrate.sources.reading import Reading, matches, role_by_name
from feedrate.sources.shard_numbers import check_numbers
from feedrate.sources.split_folders import surely_splits
from feedrate.sources.splitting import split_named, splits_of, usual_name
from feedrate.sources.survey import survey_of

_LIST = re.compile(
    r"(?i)\.(parquet|pq|arrow|feather|csv|tsv|tab|jsonl|ndjson|json|lst|f?list|txt)(\.gz|\.zstd?)?$"
)
_METADATA = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|dataset_(infos?|dict)\.|state\.json|sample_?submission|cache-\w+\.arrow"
    r"|(classes|synsets?|wnids|words|requirements)\.txt)[^/]*$"
)
_HUB_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_CHOICES = 6
_EXPECTED = {"csv": "a CSV table", "tsv": "a TSV table", "tab": "a TSV table"}
_EXPECTED |= {"json": "JSON", "jsonl": "JSON Lines", "ndjson": "JSON Lines"}


def extension_of(name: str) -> str:
    match = _LIST.search(name)
    return match[1].lower() if match else ""


def open_table(path: Path, options: Mapping[str, Any], whole: bool = True) -> TableFile:
    """Unless all of it is to be read, text is checked only at its start."""
    extension, start = extension_of(path.name), signatures.head(path, 4096)
    if start.startswith(b"PAR1") and (b"\0" in start or extension in ("parquet", "pq")):
        from feedrate.sources.kinds.table.parquet import open_parquet

        return open_parquet(path)
    if extension in ("parquet", "pq") and os.access(path, os.R_OK):
        raise FeedrateError(
            f"{quoted(path)} should be a Parquet file, but is {signatures.describe_bytes(start)}."
        )
    if extension in ("arrow", "feather") or start.startswith(b"ARROW1"):
        from feedrate.sources.kinds.table.arrow import open_arrow

        return open_arrow(path)
    text = open_text(path, _EXPECTED.get(extension, "a list of files"), whole)
    if "json" in extension or re.match(rb'\s*\{\s*"', start):
        table = open_json(text)
    elif extension not in _EXPECTED and path_lists.is_mxnet(text):
        table = path_lists.open_mxnet(text)
    elif extension in _EXPECTED or path_lists.has_columns(text):
        table = open_delimited(text, options.get("header"))
    elif options.get("path_column") == "none":
        table = path_lists.open_lines(text)
    else:
        table = path_lists.open_list(text, options.get("header"))
    if text.encoding == WINDOWS:
        table.notes.append(
            f"{quoted(path.name)} is not UTF-8, and is read as Windows-1252. "
            "If its letters come out wrong, save it as UTF-8."
        )
    return table


def find_tables(reading: Reading) -> tuple[list[TableFile], list[Entry]]:
    """The table files, and all else that a source folder holds."""
    others = []
    if reading.path.is_dir():
        sampled = reading.most_rows and map(Entry, survey_of(reading.path).paths)
        others = [e for e in sampled or reading.walk(reading.path) if not e.is_folder]
        lists = _lists_of_files(reading, others)
        splitting = _split_lists(reading, lists)
        names = _table_names(reading, [e for e in others if e.path not in splitting], lists)
        taken = {*names, *splitting}
        if splitting:
            files = [reading.path / path for path in splitting]
            reading.options = {**reading.options, "split_file": files}
            reading.notes.append(f"The splits come from {some(splitting)}.")
        others = [entry for entry in others if entry.path not in taken]
    else:
        reading.watch(reading.path)
        names = [reading.path.name]
    tables = [
        open_table(reading.folder / name, reading.options, not reading.most_rows) for name in names
    ]
    stated = reading.options.get("splits")
    if stated is None and reading.path.is_dir() and _are_parts_by_folder(reading, names):
        tops = {name.partition("/")[0] for name in names if "/" in name}
        stated = bool(surely_splits(tops)) or (reading.path / "dataset_dict.json").exists() or None
    splits = _splits(names, stated)
    for table, name in zip(tables, names, strict=True):
        table.name, table.split, table.most_rows = name, splits[name], reading.most_rows
    reading.notes += dict.fromkeys(note for table in tables for note in table.notes)
    return tables, others


def _lists_of_files(reading: Reading, entries: list[Entry]) -> list[FileList]:
    """Where the folder has images or sounds: some of the lists that name them."""
    if not any(role_by_name(entry.path) for entry in entries):
        return []
    survey = survey_of(reading.path)
    return lists_in(survey, survey.paths)


def _split_lists(reading: Reading, lists: list[FileList]) -> list[str]:
    """Those that only name each split's files, beside a table that has no splits."""
    if {"splits", "split_column", "split_file"} & {*reading.options}:
        return []
    tables = [own for own in lists if own.columns and not own.is_submission]
    tables = [own for own in tables if matches(own.path, reading.options.get("files"))]
    if not tables or any(split_named(own.path) or own.split_column for own in tables):
        return []
    ways = [*split_lists([own for own in lists if not own.columns]).values()]
    return [own.path for own in ways[0]] if len(ways) == 1 else []


def _table_names(reading: Reading, entries: list[Entry], lists: list[FileList]) -> list[str]:
    pattern, split_file = reading.options.get("files"), reading.options.get("split_file")
    # One that cannot be read is still a part of the table, and must stop the scan.
    found = [e for e in entries if (e.bad or not e.skip) and matches(e.path, pattern)]
    listed = [e for e in found if _LIST.search(e.path)] or (found if pattern else [])
    if split_file:
        listed = [
            e for e in listed if not (reading.path.absolute() / e.path).is_relative_to(split_file)
        ]
    if not pattern:
        listed = [entry for entry in listed if not _METADATA.search(entry.path)]
        chosen = _likeliest([entry.path for entry in listed], lists)
        if rest := [entry.path for entry in listed if entry.path not in chosen]:
            reading.notes.append(f"Not read: {some(rest)}. The option files chooses.")
        listed = [entry for entry in listed if entry.path in chosen]
    if not listed:
        named = f" that the option files names ({quoted(pattern)})" if pattern else ""
        raise FeedrateError(f"source {quoted(reading.path)} holds no list or table{named}.")
    if broken := next((entry for entry in listed if entry.bad), None):
        raise FeedrateError(f"{quoted(reading.path / broken.path)}: {broken.skip}. Mend it.")
    names = [entry.path for entry in listed]
    kinds, stated = defaultdict(list), reading.options.get("splits")
    by_folder = _are_parts_by_folder(reading, names)
    for name in names:
        kinds[_name_pattern(name.rpartition("/")[2] if by_folder else name, stated)].append(name)
    if len(kinds) > 1 and not pattern:
        choices = sorted(kinds.values())
        raise Question(
            f"it holds lists that may not belong together: {some([own[0] for own in choices])}.",
            {
                f"read {some(own, 3)}": {"kind": "table", "files": pattern_for(own)}
                for own in choices[:_CHOICES]
            },
        )
    endings = sorted({match[0] for match in map(_LIST.search, names) if match})
    every = "*" + (endings[0] if len(endings) == 1 else "{" + ",".join(endings) + "}")
    check_numbers(reading, names, files=every)
    return names


def _likeliest(names: list[str], lists: list[FileList]) -> set[str]:
    """Of the lists in a folder, those that its data is likely to be in."""
    if len(names) < 2:
        return {*names}
    tests: list[Callable[[str], object]] = [
        HUB_METADATA.search,
        lambda name: extension_of(name) in ("parquet", "arrow"),
    ]
    # Only some were opened. One that says nothing of its files counts only if no other does.
    naming = [own for own in lists if own.columns or own.is_json] or lists
    patterns = {_name_pattern(own.path, None) for own in naming}
    tests.append(lambda name: _name_pattern(name, None) in patterns)
    if any(re.search(r"(^|/)validated\.tsv$", name) for name in names):  # Common Voice
        tests.append(lambda name: name.rpartition("/")[2] in ("train.tsv", "dev.tsv", "test.tsv"))
    for test in tests:
        names = [*filter(test, names)] or names
    return {*names}


def _are_parts_by_folder(reading: Reading, names: list[str]) -> bool:
    """Hugging Face keeps a table in each split's folder, whatever that is called."""
    return all(map(HUB_METADATA.search, names)) or (reading.folder / "dataset_dict.json").exists()


def _name_pattern(name: str, splits: bool | None) -> str:
    """What is left of a path without its split and its shard's number."""
    name = _HUB_SHARD.sub("/", name.partition("/")[2] if splits and "/" in name else name)
    name = re.sub(r"[0-9a-f]{8}[0-9a-f-]{8,}|[^/=]+=[^/]*/|\.(gz|zstd?)$", "", name.lower())
    return " ".join(word for word in re.findall(r"[^\W\d_]+", name) if not split_named(word))


def _splits(names: list[str], stated: bool | None) -> dict[str, str]:
    """The Hub names a shard after its split, whatever that is called."""
    splits = splits_of(names, stated)
    hub = {name: match[1] for name in names if (match := _HUB_SHARD.search(name))}
    if stated is None and len({*hub.values()}) > 1:
        splits |= {name: usual_name(split) for name, split in hub.items()}
    return splits
