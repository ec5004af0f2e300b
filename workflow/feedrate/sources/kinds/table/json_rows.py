"""JSON Lines, and JSON files that hold a list of rows."""

import json
import re
from collections.abc import Iterator
from typing import Any

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted
from feedrate.sources.kinds.table import text as texts
from feedrate.sources.kinds.table.sheet import Aside, Cells, Lines, Sheet
from feedrate.sources.kinds.table.text import Text
from feedrate.sources.kinds.table.words import is_file_name, most

_SPACE = re.compile(r"\s*")
_CHUNK = 1 << 16


def open_json(text: Text) -> Sheet:
    if texts.is_json_array(text):
        return Sheet(text.path, "JSON list", lambda _: _rows(text, _items(text)), (), "item", True)
    head = text.head(2)
    if not "".join(head[:1]).lstrip().startswith("{"):
        raise FeedrateError(
            f"{quoted(text.path)} should be JSON with an object for each row, but starts with "
            f"{quoted(''.join(head[:1]).strip()[:40])}."
        )
    whole = re.search(r"(?i)\.json(\.gz)?$", text.path.name)
    if whole and not (len(head) > 1 and all(line.lstrip().startswith("{") for line in head)):
        items, notes = _in_document(text)
        sheet = Sheet(text.path, "JSON list", lambda _: _rows(text, enumerate(items, 1)))
        sheet.unit, sheet.typed, sheet.notes = "item", True, notes
        return sheet
    return Sheet(text.path, "JSON Lines file", lambda _: _rows(text, _lines(text)), typed=True)


def _lines(text: Text) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(text.lines(), 1):
        if line := line.strip().removesuffix(","):
            try:
                yield number, json.loads(line)
            except ValueError as error:
                yield number, Aside(f"not valid JSON: {getattr(error, 'msg', error)}", bad=True)


def _items(text: Text) -> Iterator[tuple[int, Any]]:
    """Of an array, which need not fit in memory."""
    decode, number = json.JSONDecoder().raw_decode, 1
    with text.open() as file:
        held, at = file.read(_CHUNK).lstrip(), 1

        def next_mark(start: int) -> int:
            return _SPACE.match(held, start).end()  # type: ignore[union-attr]

        while not held.startswith("]", at := next_mark(at)):
            try:
                item, end = decode(held, at)
                if not held.startswith((",", "]"), end := next_mark(end)):
                    raise ValueError("a comma or ] should follow it")
            except ValueError as error:
                early = getattr(error, "pos", len(held)) < len(held) - _CHUNK
                if early and "Unterminated" not in str(error):
                    more = ""
                elif len(held) - at > texts.ROW_CHARACTERS:
                    raise texts.too_long(text.path, f"an item, number {number},") from None
                else:
                    more = file.read(max(_CHUNK, len(held) - at))
                if not more:
                    raise FeedrateError(
                        f"{quoted(text.path)} is cut short or not valid JSON at item {number}: "
                        f"{getattr(error, 'msg', error)}."
                    ) from None
                held, at = held[at:] + more, 0
                continue
            yield number, item
            number, at = number + 1, end + (held[end] == ",")
        if (held[at + 1 :] + file.read(_CHUNK)).strip():
            raise FeedrateError(
                f"{quoted(text.path)} goes on after its list. Write one list, or an object a line."
            )


def _in_document(text: Text) -> tuple[list[Any], list[str]]:
    """An object around a list of rows, or one that has the files' names as its keys."""
    with text.open() as file:
        content = file.read(10 * texts.ROW_CHARACTERS)
        if file.read(1):
            raise FeedrateError(f"{quoted(text.path)} is too large for one object. Use JSON Lines.")
    try:
        document = json.loads(content)
    except RecursionError:
        raise FeedrateError(f"{quoted(text.path)} is {limits.TOO_DEEP}.") from None
    except ValueError as error:
        raise FeedrateError(f"{quoted(text.path)} is not valid JSON: {error}.") from None
    if most([*map(is_file_name, document)]):
        inner = (v if isinstance(v, dict) else {"label": v} for v in document.values())
        return [{"path": path} | row for path, row in zip(document, inner, strict=True)], []
    lists = [k for k, v in document.items() if isinstance(v, list) and v and type(v[0]) is dict]
    if len(lists) != 1:
        raise FeedrateError(
            f"{quoted(text.path)} should hold one list of rows, but is an object with "
            f"{len(lists)} such lists. Write a list with an object for each sample, as "
            'pandas does with orient="records".'
        )
    return document[lists[0]], [f"Only the list {quoted(lists[0])} is read."] * (len(document) > 1)


def _rows(text: Text, items: Iterator[tuple[int, Any]]) -> Lines:
    number = 0
    try:
        for number, item in items:
            if isinstance(item, dict):
                yield number, _flat(item)
            elif isinstance(item, str):
                yield number, {"path" if is_file_name(item) else "text": item}
            else:
                yield number, item if isinstance(item, Aside) else Aside("not an object", True)
    except RecursionError:
        raise FeedrateError(
            f"{quoted(text.path)}: row {number + 1} is {limits.TOO_DEEP}."
        ) from None


def _flat(item: dict[str, Any]) -> Cells | Aside:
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
        return Aside(str(error), bad=True)
    return cells
