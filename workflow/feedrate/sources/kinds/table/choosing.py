"""Which files of the source are the table, and how each of them is read."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources import signatures
from feedrate.sources.entries import Entry
from feedrate.sources.kinds.table import lists
from feedrate.sources.kinds.table.delimited import open_delimited
from feedrate.sources.kinds.table.json_rows import open_json
from feedrate.sources.kinds.table.sheet import Sheet
from feedrate.sources.kinds.table.text import WINDOWS, text_of
from feedrate.sources.layout import SPLITS
from feedrate.sources.reading import Reading, matches
from feedrate.sources.splitting import split_named, splits_of

_LIST = re.compile(r"(?i)\.(parquet|pq|csv|tsv|tab|jsonl|ndjson|json|lst|f?list|txt)(\.gz)?$")
_ABOUT_THE_DATA = re.compile(
    r"(?i)(^|/)(readme|licen[cs]e|dataset_(infos?|dict)\.|state\.json|sample_?submission"
    r"|(classes|synsets?|wnids|words|requirements)\.txt)[^/]*$"
)
_HUB_SHARD = re.compile(r"(?:^|/)(\w+)-\d{5}-of-\d{5}[^/]*$")
_EXPECTED = {"csv": "a CSV table", "tsv": "a TSV table", "tab": "a TSV table"}
_EXPECTED |= {"json": "JSON", "jsonl": "JSON Lines", "ndjson": "JSON Lines"}


def extension_of(name: str) -> str:
    match = _LIST.search(name)
    return match[1].lower() if match else ""


def open_sheet(path: Path, options: Mapping[str, Any]) -> Sheet:
    extension, start = extension_of(path.name), signatures.head(path, 4096)
    if start.startswith(b"PAR1") and (b"\0" in start or extension in ("parquet", "pq")):
        from feedrate.sources.kinds.table.parquet import open_parquet

        return open_parquet(path)
    if extension in ("parquet", "pq") and os.access(path, os.R_OK):
        raise FeedrateError(
            f"{quoted(path)} should be a Parquet file, but is {signatures.in_words(start)}."
        )
    text = text_of(path, _EXPECTED.get(extension, "a list of files"))
    if "json" in extension or re.match(rb'\s*\{\s*"', start):
        sheet = open_json(text)
    elif extension not in _EXPECTED and lists.is_mxnet(text):
        sheet = lists.open_mxnet(text)
    elif extension in _EXPECTED or lists.has_columns(text):
        sheet = open_delimited(text, options.get("header"))
    elif options.get("path_column") == "none":
        sheet = lists.open_lines(text)
    else:
        sheet = lists.open_list(text, options.get("header"))
    if text.encoding == WINDOWS:
        sheet.notes.append(
            f"{quoted(path.name)} is not UTF-8, and is read as Windows-1252. "
            "If its letters come out wrong, save it as UTF-8."
        )
    return sheet


def choose(reading: Reading) -> tuple[list[Sheet], list[Entry]]:
    """The sheets, and all else that a source folder holds."""
    others = []
    if reading.path.is_dir():
        others = [e for e in reading.walk(reading.path) if e.skip or not e.path.endswith("/")]
        names = _related(reading, others)
        taken = {*names}
        others = [entry for entry in others if entry.path not in taken]
    else:
        reading.watch(reading.path)
        names = [reading.path.name]
    sheets = [open_sheet(reading.folder / name, reading.options) for name in names]
    splits = _splits(names, reading.options.get("splits"))
    for sheet, name in zip(sheets, names, strict=True):
        sheet.name, sheet.split = name, splits[name]
    reading.notes += dict.fromkeys(note for sheet in sheets for note in sheet.notes)
    return sheets, others


def _related(reading: Reading, entries: list[Entry]) -> list[str]:
    pattern, apart = reading.options.get("files"), reading.options.get("split_file")
    # One that cannot be read is still a part of the table, and must stop the scan.
    found = [e for e in entries if (e.bad or not e.skip) and matches(e.path, pattern)]
    listed = [e for e in found if _LIST.search(e.path)] or (found if pattern else [])
    if apart:
        listed = [e for e in listed if not (reading.path.absolute() / e.path).is_relative_to(apart)]
    if not pattern:
        listed = [entry for entry in listed if not _ABOUT_THE_DATA.search(entry.path)]
        shards = [entry for entry in listed if extension_of(entry.path) == "parquet"]
        if shards and (rest := [e.path for e in listed if extension_of(e.path) != "parquet"]):
            reading.notes.append(f"Not read: {some(rest)}. The option files chooses.")
        listed = shards or listed
    if not listed:
        named = f" that the option files names ({quoted(pattern)})" if pattern else ""
        raise FeedrateError(f"source {quoted(reading.path)} holds no list or table{named}.")
    if broken := next((entry for entry in listed if entry.bad), None):
        raise FeedrateError(f"{quoted(reading.path / broken.path)}: {broken.skip}. Mend it.")
    names = [entry.path for entry in listed]
    kinds = {_family(name, reading.options.get("splits")): name for name in reversed(names)}
    if len(kinds) > 1 and not pattern:
        raise FeedrateError(
            f"source {quoted(reading.path)} holds lists that may not belong together: "
            f"{some(sorted(kinds.values()))}. Give one as the source, or name those to read with "
            "the option files."
        )
    _note_missing_shards(reading, [] if pattern else names)
    return names


def _family(name: str, splits: bool | None) -> str:
    """What is left of a path without its split and its shard's number."""
    name = _HUB_SHARD.sub("/", name.partition("/")[2] if splits and "/" in name else name)
    name = re.sub(r"[0-9a-f]{8}[0-9a-f-]{8,}|[^/=]+=[^/]*/|\.gz$", "", name.lower())
    return " ".join(word for word in re.findall(r"[^\W\d_]+", name) if not split_named(word))


def _note_missing_shards(reading: Reading, names: list[str]) -> None:
    shards = (re.match(r"(.*)-\d{5}-of-(\d{5})", name) for name in names)
    series = Counter((match[1], int(match[2])) for match in shards if match)
    for (start, total), count in series.items():
        if count < total:
            reading.notes.append(f"Only {count} of the {total} shards of {quoted(start)} are here.")


def _splits(names: list[str], stated: bool | None) -> dict[str, str]:
    """The Hub names a shard after its split, whatever that is called."""
    splits = splits_of(names, stated)
    hub = {name: match[1] for name in names if (match := _HUB_SHARD.search(name))}
    if stated is None and len({*hub.values()}) > 1:
        splits |= {name: SPLITS.get(split.lower(), split) for name, split in hub.items()}
    return splits
