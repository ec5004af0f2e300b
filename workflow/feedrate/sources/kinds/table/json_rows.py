"""JSON Lines, and JSON files that hold a list of rows."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.sources.cells import is_file_name, majority
from feedrate.sources.kinds import text_file
from feedrate.sources.kinds.table.table_file import Cells, Lines, SkippedLine, TableFile
from feedrate.sources.kinds.text_file import TextFile

_SPACE = re.compile(r"\s*")
_CHUNK = 1 << 16
_Items = Iterator[tuple[int, Any]]  # each with its number


def open_json(text: TextFile) -> TableFile:
    json_list = partial(TableFile, text.path, "JSON list", unit="item", typed=True)
    if text.is_json_array():
        return json_list(lambda _: _rows(text, _items(text)))
    head = text.head(2)
    if not "".join(head[:1]).lstrip().startswith("{"):
        raise FeedrateError(
            f"{quoted(text.path)} should be JSON with an object for each row, but starts with "
            f"{quoted(''.join(head[:1]).strip()[:40])}."
        )
    whole = re.search(r"(?i)\.json(\.gz|\.zstd?)?$", text.path.name)
    if whole and not (len(head) > 1 and all(line.lstrip().startswith("{") for line in head)):
        items, notes = _items_of_object(text)
        return json_list(lambda _: _rows(text, enumerate(items, 1)), notes=notes)
    return TableFile(text.path, "JSON Lines file", lambda _: _rows(text, _lines(text)), typed=True)


def _lines(text: TextFile) -> _Items:
    for number, whole in enumerate(text.lines(), 1):
        if line := whole.strip().removesuffix(","):
            try:
                yield number, json.loads(line)
            except ValueError as error:
                if line.startswith("{") and not whole.endswith("\n"):
                    raise FeedrateError(
                        f"{quoted(text.path)} is cut short: it ends inside line {number:,}. "
                        "Copy it again, or remove that line."
                    ) from None
                reason = f"not valid JSON: {getattr(error, 'msg', error)}"
                yield number, SkippedLine(reason, bad=True)


def _items(text: TextFile) -> _Items:
    """The items of an array that need not fit in memory.

    Streaming parsers take other JSON than `json` does: ijson refuses the NaN that Python writes,
    and json-stream refuses escaped file names that are not UTF-8, and overlooks missing commas.
    """
    decode, number = json.JSONDecoder().raw_decode, 1
    with text.open() as file:
        buffer, at = file.read(_CHUNK).lstrip(), 1

        def skip_space(start: int) -> int:
            return _SPACE.match(buffer, start).end()  # type: ignore[union-attr]

        while not buffer.startswith("]", at := skip_space(at)):
            try:
                item, end = decode(buffer, at)
                if not buffer.startswith((",", "]"), end := skip_space(end)):
                    raise ValueError("a comma or ] should follow it")
            except ValueError as error:
                early = getattr(error, "pos", len(buffer)) < len(buffer) - _CHUNK
                if early and "Unterminated" not in str(error):
                    more = ""
                elif len(buffer) - at > text_file.ROW_CHARACTERS:
                    raise text_file.too_long(text.path, f"an item, number {number},") from None
                else:
                    more = file.read(max(_CHUNK, len(buffer) - at))
                if not more:
                    raise FeedrateError(
                        f"{quoted(text.path)} is cut short or not valid JSON at item {number}: "
                        f"{getattr(error, 'msg', error)}."
                    ) from None
                buffer, at = buffer[at:] + more, 0
                continue
            yield number, item
            number, at = number + 1, end + 1 if buffer[end] == "," else end
        if (buffer[at + 1 :] + file.read(_CHUNK)).strip():
            raise FeedrateError(
                f"{quoted(text.path)} goes on after its list. Write one list, or an object a line."
            )


def _items_of_object(text: TextFile) -> tuple[list[Any], list[str]]:
    """An object around a list of rows, or one that has the files' names as its keys."""
    with text.open() as file:
        content = file.read(10 * text_file.ROW_CHARACTERS)
        if file.read(1):
            raise FeedrateError(f"{quoted(text.path)} is too large for one object. Use JSON Lines.")
    try:
        document = json.loads(content)
    except RecursionError:
        raise FeedrateError(f"{quoted(text.path)} is {limits.TOO_DEEP}.") from None
    except ValueError as error:
        raise FeedrateError(f"{quoted(text.path)} is not valid JSON: {error}.") from None
    if majority([*map(is_file_name, document)]):
        inner = (v if isinstance(v, dict) else {"label": v} for v in document.values())
        return [{"path": path} | row for path, row in zip(document, inner, strict=True)], []
    lists = [k for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict]
    if len(lists) != 1:
        raise FeedrateError(
            f"{quoted(text.path)} should hold one list of rows, but is an object with "
            f"{len(lists)} such lists. Write a list with an object for each sample, as "
            'pandas does with orient="records".'
        )
    notes = [f"Only the list {quoted(lists[0])} is read."] if len(document) > 1 else []
    return document[lists[0]], notes


def _rows(text: TextFile, items: _Items) -> Lines:
    number = 0
    try:
        for number, item in items:
            if isinstance(item, dict):
                yield number, _flattened(item)
            elif isinstance(item, str):
                yield number, {"path" if is_file_name(item) else "text": item}
            elif isinstance(item, SkippedLine):
                yield number, item
            else:
                yield number, SkippedLine("not an object", bad=True)
    except RecursionError:
        raise FeedrateError(
            f"{quoted(text.path)}: row {number + 1} is {limits.TOO_DEEP}."
        ) from None


def _flattened(item: dict[str, Any]) -> Cells | SkippedLine:
    cells: Cells = {}

    def add(prefix: str, inner: dict[str, Any]) -> None:
        for key, value in inner.items():
            if isinstance(value, dict):
                add(f"{prefix}{key}/", value)
            elif prefix + key in cells:
                raise BadSample(f"two values have the name {quoted(prefix + key)}")
            elif value is not None:
                cells[prefix + key] = value

    try:
        limits.check_nesting(item)
        add("", item)
    except BadSample as error:
        return SkippedLine(str(error), bad=True)
    return cells
