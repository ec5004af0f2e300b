"""CSV and TSV, as programs write them and as spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from feedrate import limits
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.cells import (
    EXTENSION,
    is_file_name,
    is_known_column,
    is_number,
    majority,
    nfc,
)
from feedrate.sources.kinds import text_file
from feedrate.sources.kinds.table.table_file import Lines, SkippedLine, TableFile
from feedrate.sources.kinds.text_file import TextFile

_HEAD_ROWS, _MOST_TITLES = 100, 20
_NO_ROW = re.compile(r'"?sep=.\W*|```\w*\s*', re.I)


class _BadQuotes(FeedrateError):
    pass


def open_delimited(text: TextFile, header: bool | None) -> TableFile:
    csv.field_size_limit(max(csv.field_size_limit(), text_file.ROW_CHARACTERS))
    delimiter, quotes = _delimiter(text), True
    if delimiter == "\t":
        try:
            for _ in _rows(text, delimiter, quotes):
                pass
        except _BadQuotes:  # many TSV files have no quoting, and captions that start with a quote
            quotes = False
    head = [*islice(_rows(text, delimiter, quotes), _HEAD_ROWS)]
    if not head:
        raise FeedrateError(f"{quoted(text.path)} has no rows.")
    rows = [[cell[:1000] for cell in cells] for _, cells in head]
    start, notes = 0 if header is False else _first_row(rows), []
    if header is None:
        header, sure = _is_header(rows[start], rows[start + 1 :])
        if not sure:
            notes.append(
                f"Read as the names of columns: {some(rows[start])}. "
                "If that is a row, set the option header: false."
            )
    if (width := max(map(len, rows[start:]))) > limits.FIELDS:
        raise FeedrateError(
            f"{quoted(text.path)} has more than the limit of {limits.FIELDS:,} columns."
        )
    if header and majority([len(row) <= len(rows[start]) for row in rows[start + 1 :]]):
        width = len(rows[start])
    elif header and any(len(row) > len(rows[start]) for row in rows[start + 1 :]):
        notes.append(f"{quoted(text.path.name)} has columns with no name, called by their number.")
    columns, first = _column_names(rows[start] if header else [], width), head[start][0]

    def lines(_: object) -> Lines:
        for number, cells in _rows(text, delimiter, quotes):
            if number < first:
                yield number, SkippedLine("a line above the table")
            elif header and cells == head[start][1]:
                if number > first:
                    yield number, SkippedLine("the header again")
            elif len(cells) > width:
                reason = f"{len(cells)} cells for {width} columns: a cell with the separator"
                yield number, SkippedLine(f"{reason} in it needs quotes", bad=True)
            else:
                yield number, {c: cell for c, cell in zip(columns, cells, strict=False) if cell}

    noun = "TSV table" if delimiter == "\t" else "CSV table"
    table = TableFile(text.path, noun, lines, columns, decimal_comma=delimiter != ",", notes=notes)
    table.titles = {c: nfc(t) for c, t in zip(columns, rows[start], strict=False) if header and t}
    return table


def _delimiter(text: TextFile) -> str:
    head = text.head()
    if stated := re.match(r'(?i)"?sep=(.)', "".join(head[:1])):
        return stated[1]

    def score(delimiter: str) -> tuple[int, int]:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows += csv.reader(head, delimiter=delimiter, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        # A header tells best: cells may hold the other separators in every row.
        names = (sum(map(is_known_column, row)) for row in rows[:_MOST_TITLES] if len(row) > 1)
        return min(1, max(names, default=0)), max(widths.values(), default=0)

    best = max("\t;,|", key=score)
    if best == "," and score("|") == score(",") and re.match(r"[^,]*\|", "".join(head[:1])):
        best = "|"  # the commas are in the text that follows an id
    named, agreeing = score(best)
    one_column = bool(head) and is_known_column(head[0].strip('" \n'))
    if named or (2 * agreeing > len(head) and not one_column):
        return best
    return "\t" if ".tsv" in text.path.name.lower() else ","


def _rows(text: TextFile, delimiter: str, quotes: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number, without stray spaces and the empty cells at its end."""
    row_lines: list[str] = []

    def source() -> Iterator[str]:
        size = 0
        for line in text.lines():
            size = size + len(line) if row_lines else len(line)
            if size > text_file.ROW_CHARACTERS:
                raise text_file.too_long(text.path, f"an open quote in line {number}, and a row")
            row_lines.append(line)
            yield line

    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(
        source(),
        delimiter=delimiter,
        quoting=quoting,  # type: ignore[arg-type]
        skipinitialspace=True,
        strict=delimiter == "\t",
    )
    number = 1
    try:
        for row in reader:
            if len(row_lines) > 1:
                _check_is_one_row(row_lines, delimiter)
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (len(cells) == 1 and _NO_ROW.fullmatch(row_lines[0])):
                yield number, cells
            number += len(row_lines)
            row_lines.clear()
    except csv.Error:
        raise _BadQuotes(
            f"{quoted(text.path)} line {number}: a quote is not closed, and would swallow the "
            'rows below. Close it, and write a quote inside a cell as "".'
        ) from None


def _check_is_one_row(lines: list[str], delimiter: str) -> None:
    separator = re.escape(delimiter)
    tidy = (re.sub(rf'" +(?={separator}|$)', '"', line) for line in lines)
    cells = next(csv.reader(tidy, delimiter=delimiter, skipinitialspace=True, strict=True))
    # Two stray quotes make a pair. They show by the rows between them.
    like_a_row = re.compile(rf'[^\s"]+{EXTENSION}{separator}')
    if any(map(like_a_row.match, lines[1:])) or (
        delimiter == "\t" and any("\t" in cell and "\n" in cell for cell in cells)
    ):
        raise csv.Error


def _first_row(rows: list[list[str]]) -> int:
    """The first row that is no title."""
    filled = [sum(map(bool, row)) for row in rows]
    best, most_known = None, 0
    for place, row in enumerate(rows[:_MOST_TITLES]):
        if len(row) > 1 and is_file_name(row[0]):
            break
        known = sum(map(is_known_column, row))
        if known > most_known and (known > 1 or filled[place] > max(filled[:place], default=0)):
            best, most_known = place, known
    if best is not None:
        return best
    if majority([count > 1 for count in filled]):
        for place, row in enumerate(rows[:_MOST_TITLES]):
            if filled[place] > 1 or any(is_file_name(c) or " " not in c for c in row if c):
                return place
    return 0


def _is_header(first: list[str], below: list[list[str]]) -> tuple[bool, bool]:
    """Whether the first row is a header, and whether that is certain."""
    if any(map(is_file_name, first)):
        return False, True
    columns = [[row[n] for row in below if len(row) > n and row[n]] for n in range(len(first))]
    pairs = [*zip(first, columns, strict=True)]
    if any(is_known_column(cell) and cell not in column for cell, column in pairs):
        return True, True
    for cell, column in pairs:
        if not is_number(cell) and majority([is_number(c) or is_file_name(c) for c in column]):
            return True, True
    if any(is_number(cell) or cell in column for cell, column in pairs):
        return False, True
    # An id such as LJ001-0001, above others that differ from it only in their digits.
    shape, *shapes = (re.sub(r"\d", "0", cell) for cell in (first[0], *columns[0]))
    if "0" in shape and majority([other == shape for other in shapes]):
        return False, True
    return True, False


def _column_names(header: list[str], width: int) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for place in range(width):
        name = " ".join(nfc(header[place]).lower().split()) if place < len(header) else ""
        name = name or f"column_{place + 1}"
        while name in names:
            name += f"_{place + 1}"
        names[name] = None
    return tuple(names)
