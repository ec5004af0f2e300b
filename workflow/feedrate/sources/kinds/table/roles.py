"""Which columns hold the files, the label and the split."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from feedrate import limits
from feedrate.errors import FeedrateError, quoted, some, unknown
from feedrate.sources.kinds.table import words
from feedrate.sources.kinds.table.numbers import is_number
from feedrate.sources.kinds.table.sheet import Embedded, Sheet
from feedrate.sources.kinds.table.words import is_file_name, most, plain
from feedrate.sources.layout import SPLITS
from feedrate.sources.reading import Reading

Samples = dict[str, list[Any]]  # each column's first values, cut short
_SAMPLED = 50


def sample(sheets: Sequence[Sheet]) -> Samples:
    samples: Samples = {}
    for sheet in sheets:
        lacking = {c for c in sheet.columns if len(samples.setdefault(c, [])) < _SAMPLED}
        if sheet.columns and not lacking:
            continue
        # Bytes are too dear to go through in search of a value.
        for number, cells in islice(sheet.rows(), _SAMPLED if sheet.heavy else None):
            for column, cell in cells.items():
                if len(own := samples.setdefault(column, [])) < _SAMPLED:
                    own.append(_shortened(cell))
                else:
                    lacking.discard(column)
            if len(samples) > limits.FIELDS:
                raise FeedrateError(
                    f"with {sheet.where(number)}, the table has more than the limit of "
                    f"{limits.FIELDS:,} columns."
                )
            if sheet.columns and not lacking:
                break
    return samples


def _shortened(cell: Any) -> Any:
    if isinstance(cell, Embedded):
        return cell._replace(data=cell.data and cell.data[:4096])
    if isinstance(cell, list | np.ndarray):
        return []
    return cell[:1100] if isinstance(cell, str) else cell


def stated(reading: Reading, option: str, samples: Samples) -> str | None:
    """The column that an option names, in any letter case."""
    if (name := reading.options.get(option)) in (None, "none"):
        return None
    for column in (name, *samples):
        if column in samples and plain(column) == plain(name):
            return column
    raise FeedrateError(f"{option}: " + unknown("column", name, [quoted(c)[1:-1] for c in samples]))


def embedded(samples: Samples) -> list[str]:
    return [c for c, values in samples.items() if any(isinstance(v, Embedded) for v in values)]


def holds_file_names(values: Sequence[Any]) -> bool:
    return most([*map(is_file_name, values)])


def path_candidates(reading: Reading, samples: Samples, split: str | None) -> list[str]:
    """The columns that may name files, likeliest first."""
    given = stated(reading, "path_column", samples)
    if reading.options.get("path_column") == "none" or (embedded(samples) and not given):
        return []
    label = stated(reading, "label", samples)
    free = [c for c, values in samples.items() if values and c not in (split, label, given)]
    free = [c for c in free if all(isinstance(v, str | int | float) for v in samples[c])]
    named = [column for column in free if holds_file_names(samples[column])]
    named.sort(key=lambda c: (not words.names_paths(c), "mask" in c or plain(c) in words.LABELS))
    if given:
        return [given, *named] if given not in embedded(samples) else []
    ids = [c for c in free if c not in named and plain(c) not in words.LABELS]
    likely = [c for c in ids if words.names_paths(c)] + [c for c in ids if words.names_ids(c)]
    first = [c for c in ids[:1] if not likely and not named and not _is_content(c, samples[c])]
    if first and _counts_rows(first[0], samples[first[0]]):  # it names files only if no other does
        others = (c for c in ids[1:] if not c.startswith("column_"))
        unique = (c for c in others if len({*samples[c]}) == len(samples[c]))
        first = [c for c in unique if not _is_content(c, samples[c])] + first
    # `image_id` beside a column of masks names the sample.
    leading = [c for c in likely if words.names_paths(c) and not any(map(words.names_paths, named))]
    return [*dict.fromkeys(leading + named + likely + first)]


def _counts_rows(column: str, values: Sequence[Any]) -> bool:
    """As the index that pandas writes first, even if its rows were then filtered or shuffled."""
    nameless = plain(column) in ("column_1", "unnamed:_0", "index", "idx")
    return nameless and all(str(value).isdigit() for value in values)


def _is_content(column: str, values: Sequence[Any]) -> bool:
    long = [isinstance(v, list) or (isinstance(v, str) and v.count(" ") >= 3) for v in values]
    return plain(column) in words.CAPTIONS or most(long)


def must_name_files(column: str, samples: Samples) -> bool:
    """Whether a table would make no sense as text and numbers, if this column found no file."""
    values = samples[column]
    if words.names_paths(column) or holds_file_names(values):
        return True
    others = [c for c in samples if c != column and not plain(c).startswith("caption")]
    if any(_is_content(c, samples[c]) and plain(c) not in words.LABELS for c in others):
        return False
    tokens = [isinstance(v, str) and " " not in v and not is_number(v) for v in values]
    return words.names_ids(column) or (most(tokens) and len({*values}) == len(values))


def split_column(reading: Reading, samples: Samples) -> str | None:
    options = reading.options
    if "split_column" in options and "split_file" in options:
        raise FeedrateError("give split_column or split_file, not both.")
    if "split_column" in options or "split_file" in options or options.get("splits") is False:
        return stated(reading, "split_column", samples)
    taken = stated(reading, "label", samples)
    for column, values in samples.items():
        known = most([isinstance(v, str) and v.strip().lower() in SPLITS for v in values])
        unnamed = column.startswith("column_") and len(samples) > 2
        if (
            column != taken
            and values
            and (
                plain(column) == "split"
                or (known and (plain(column) in words.SPLIT_COLUMNS or unnamed))
            )
        ):
            reading.notes.append(f"The splits come from the column {quoted(column)}.")
            return column
    return None


def label_column(
    reading: Reading, samples: Samples, taken: set[str | None], with_classes: set[str]
) -> str | None:
    """`taken` are the columns of files and splits."""
    if "label" in reading.options:
        if (column := stated(reading, "label", samples)) and column in taken:
            raise FeedrateError(f"label: the column {quoted(column)} holds the files or splits.")
        return column
    free = [column for column in samples if column not in taken]
    usual = [column for name in words.LABELS for column in free if plain(column) == name]
    usual = [column for column in usual if not _is_prose(samples[column])]
    likely = [c for c in free if c in with_classes] or [
        c for c in free if {"label", "labels"} & {*plain(c).split("_")}
    ]
    if usual and (plain(usual[0]) in ("label", "labels") or not with_classes):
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
    filled = [c for c in free if samples[c] and not words.names_ids(c)]
    maybe = [c for c in filled if not _is_content(c, samples[c])]
    if likely or (len(filled) == 1 and maybe and taken - {None}):
        column = (likely or maybe)[0]
        reading.notes.append(f"The label is {quoted(column)}. If it is not, set label: none.")
        return column
    if maybe:
        reading.notes.append(f"There is no label. The option label can name one of {some(maybe)}.")
    return None


def _is_prose(values: Sequence[Any]) -> bool:
    """Such as the `target` of a translation."""
    texts = [v for v in values if isinstance(v, str)]
    long = [sum(word.isalpha() for word in text.split()) >= 8 for text in texts]
    return most(long) and len({*texts}) == len(texts)
