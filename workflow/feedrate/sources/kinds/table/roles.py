"""Which columns hold the files, the label and the split."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.errors import FeedrateError, quoted, some, unknown
from feedrate.sources.cells import (
    CAPTIONS,
    LABELS,
    SPLIT_COLUMNS,
    is_file_name,
    is_id_column,
    is_number,
    is_path_column,
    majority,
    normalised,
)
from feedrate.sources.kinds.table.table_file import EmbeddedFile, TableFile
from feedrate.sources.reading import Reading
from feedrate.sources.splitting import other_words, split_named

Preview = dict[str, list[Any]]  # each column's first values, cut short
_PREVIEWED = 50


def preview_of(tables: Sequence[TableFile]) -> Preview:
    preview: Preview = {}
    for table in tables:
        lacking = {c for c in table.columns if len(preview.setdefault(c, [])) < _PREVIEWED}
        if table.columns and not lacking:
            continue
        # Reading all the bytes only to find a first value would be too slow.
        for number, cells in islice(table.rows(), _PREVIEWED if table.binary else None):
            for column, cell in cells.items():
                if len(own := preview.setdefault(column, [])) < _PREVIEWED:
                    own.append(_shortened(cell))
                else:
                    lacking.discard(column)
            if len(preview) > limits.FIELDS:
                raise FeedrateError(
                    f"with {table.where(number)}, the table has more than the limit of "
                    f"{limits.FIELDS:,} columns."
                )
            if table.columns and not lacking:
                break
    return preview


def _shortened(cell: Any) -> Any:
    if isinstance(cell, EmbeddedFile):
        return cell._replace(data=cell.data and cell.data[:4096])
    if isinstance(cell, list | np.ndarray):
        return []
    return cell[:1100] if isinstance(cell, str) else cell


def named_by(reading: Reading, option: str, preview: Preview) -> str | None:
    """The column that an option names, in any letter case."""
    if (name := reading.options.get(option)) in (None, "none"):
        return None
    for column in (name, *preview):
        if column in preview and normalised(column) == normalised(name):
            return column
    raise FeedrateError(f"{option}: " + unknown("column", name, [quoted(c)[1:-1] for c in preview]))


def embedded(preview: Preview) -> list[str]:
    return [c for c, values in preview.items() if any(isinstance(v, EmbeddedFile) for v in values)]


def holds_file_names(values: Sequence[Any]) -> bool:
    return majority([*map(is_file_name, values)])


def path_candidates(reading: Reading, preview: Preview, split: str | None) -> list[str]:
    """The columns that may name files, likeliest first."""
    given = named_by(reading, "path_column", preview)
    if reading.options.get("path_column") == "none" or (embedded(preview) and not given):
        return []
    label = named_by(reading, "label", preview)
    free = [c for c, values in preview.items() if values and c not in (split, label, given)]
    free = [c for c in free if all(isinstance(v, str | int | float) for v in preview[c])]
    named = [column for column in free if holds_file_names(preview[column])]
    named.sort(key=lambda c: (not is_path_column(c), "mask" in c or normalised(c) in LABELS))
    if given:
        return [given, *named] if given not in embedded(preview) else []
    ids = [c for c in free if c not in named and normalised(c) not in LABELS]
    likely = [*filter(is_path_column, ids), *filter(is_id_column, ids)]
    first = [c for c in ids[:1] if not likely and not named and not _is_content(c, preview[c])]
    if first and _counts_rows(first[0], preview[first[0]]):  # it names files only if no other does
        others = (c for c in ids[1:] if not c.startswith("column_"))
        unique = (c for c in others if len({*preview[c]}) == len(preview[c]))
        first = [c for c in unique if not _is_content(c, preview[c])] + first
    # `image_id` beside a column of masks names the sample.
    leading = [] if any(map(is_path_column, named)) else [*filter(is_path_column, likely)]
    return [*dict.fromkeys(leading + named + likely + first)]


def _counts_rows(column: str, values: Sequence[Any]) -> bool:
    """As the index that pandas writes first, even if its rows were then filtered or shuffled."""
    nameless = normalised(column) in ("column_1", "unnamed:_0", "index", "idx")
    return nameless and all(str(value).isdigit() for value in values)


def _is_content(column: str, values: Sequence[Any]) -> bool:
    long = [isinstance(v, list) or (isinstance(v, str) and v.count(" ") >= 3) for v in values]
    return normalised(column) in CAPTIONS or majority(long)


def must_name_files(column: str, preview: Preview) -> bool:
    """Whether a table would make no sense as text and numbers, if this column found no file."""
    values = preview[column]
    if is_path_column(column) or holds_file_names(values):
        return True
    others = [c for c in preview if c != column and not normalised(c).startswith("caption")]
    if any(_is_content(c, preview[c]) and normalised(c) not in LABELS for c in others):
        return False
    tokens = [isinstance(v, str) and " " not in v and not is_number(v) for v in values]
    return is_id_column(column) or (majority(tokens) and len({*values}) == len(values))


def split_column(reading: Reading, preview: Preview) -> str | None:
    options = reading.options
    if "split_column" in options and "split_file" in options:
        raise FeedrateError("give split_column or split_file, not both.")
    if "split_column" in options or "split_file" in options or options.get("splits") is False:
        return named_by(reading, "split_column", preview)
    taken = named_by(reading, "label", preview)
    for column, values in preview.items():
        known = majority(
            [isinstance(v, str) and bool(split_named(v)) and not other_words(v) for v in values]
        )
        unnamed = column.startswith("column_") and len(preview) > 2
        likely = known and (normalised(column) in SPLIT_COLUMNS or unnamed)
        if column != taken and values and (normalised(column) == "split" or likely):
            reading.notes.append(f"The splits come from the column {quoted(column)}.")
            return column
    return None


def label_column(
    reading: Reading, preview: Preview, taken: set[str | None], with_classes: set[str]
) -> str | None:
    """`taken` are the columns of files and splits."""
    if "label" in reading.options:
        if (column := named_by(reading, "label", preview)) and column in taken:
            raise FeedrateError(f"label: the column {quoted(column)} holds the files or splits.")
        return column
    free = [column for column in preview if column not in taken]
    usual = [column for name in LABELS for column in free if normalised(column) == name]
    usual = [column for column in usual if not _is_prose(preview[column])]
    likely = [c for c in free if c in with_classes] or [
        c for c in free if {"label", "labels"} & {*normalised(c).split("_")}
    ]
    if usual and (normalised(usual[0]) in ("label", "labels") or not with_classes):
        if len(usual) > 1:
            reading.notes.append(
                f"The label is {quoted(usual[0])}, not {some(usual[1:])}. The option label chooses."
            )
        return usual[0]
    if len(likely) > 1:
        raise FeedrateError(
            f"source {quoted(reading.path)}: the label may be any of {some(likely)}. "
            "Say which with the option label, or set label: none."
        )
    filled = [c for c in free if preview[c] and not is_id_column(c)]
    maybe = [c for c in filled if not _is_content(c, preview[c])]
    if likely or (len(filled) == 1 and maybe and taken - {None}):
        column = (likely or maybe)[0]
        reading.notes.append(f"The label is {quoted(column)}. If it is not, set label: none.")
        return column
    if maybe:
        reading.notes.append(f"There is no label. The option label can name one of {some(maybe)}.")
    return None


def _is_prose(values: Sequence[Any]) -> bool:
    """Whether these are sentences, such as the `target` of a translation."""
    texts = [v for v in values if isinstance(v, str)]
    long = [sum(word.isalpha() for word in text.split()) >= 8 for text in texts]
    return majority(long) and len({*texts}) == len(texts)
