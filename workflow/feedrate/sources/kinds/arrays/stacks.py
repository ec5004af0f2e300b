"""Arrays whose first axis counts the records."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.sources.kinds.arrays import columns, roles
from feedrate.sources.kinds.arrays.array import NUMBERS
from feedrate.sources.kinds.arrays.choosing import Choice, choose
from feedrate.sources.kinds.arrays.finding import Holder, arrays_of
from feedrate.sources.kinds.arrays.naming import Found, Unit, units_of
from feedrate.sources.reading import IMAGE, Incoming, Reading, Skip

_HARDLY_WRITTEN, _MANY_ROWS = 0.01, 1_000_000
_MOST_CLASSES = 1_000_000


def read_stacks(reading: Reading, holders: list[Holder]) -> Iterator[Incoming | Skip]:
    units = units_of(reading, {holder: arrays_of(reading, holder) for holder in holders})
    choice = choose(reading, units)
    shards = [unit for unit in units if choice.main in unit.arrays]
    each = {n: [u.arrays[n] for u in shards if n in u.arrays] for n in choice.fields}
    for found in (found for own in each.values() for found in own):
        columns.check_rows(found)
    for found in each[choice.main]:
        _refuse_empty_promises(found)
    first = {name: max(own, key=lambda found: len(found.array) > 0) for name, own in each.items()}
    forms = {
        name: columns.CLASS if name == choice.label else columns.form_of(found, name == choice.main)
        for name, found in first.items()
    }
    pictures = forms[choice.main] == IMAGE or roles.holds_pictures(first[choice.main].array)
    names = choice.names({name: found.array for name, found in first.items()}, pictures)
    reading.varying |= {
        names[n]
        for n, found in first.items()
        if found.array.holds == NUMBERS and forms[n] == columns.ARRAY
    }

    kinds = " and ".join(dict.fromkeys(holder.kind for holder in holders))
    count = sum(len(found.array) for found in each[choice.main])
    reading.found = f"{kinds} arrays of {counted(count, 'row')}"
    reading.found += f" in {len(holders):,} files" * (len(holders) > 1)
    yield from _left_out(reading, units, choice)
    reading.notes += _notes(reading, choice, each, names)
    for unit in shards:
        yield from _records(unit, choice, names, forms)


def _refuse_empty_promises(main: Found) -> None:
    """A few bytes of header could keep us making records out of nothing for days."""
    array = main.array
    if len(array) and not array.row_bytes:
        raise FeedrateError(
            f"{quoted(main.where)} has the shape {[*array.shape]}: its rows are empty."
        )
    large = len(array) > _MANY_ROWS or len(array) * array.row_bytes > limits.SAMPLE_BYTES
    if large and array.stored < _HARDLY_WRITTEN:
        raise FeedrateError(
            f"{quoted(main.where)} promises the shape {[*array.shape]}, but under "
            f"{_HARDLY_WRITTEN:.0%} of it is stored. Copy the rest, or cut it to what was written."
        )


def _left_out(reading: Reading, units: list[Unit], choice: Choice) -> Iterator[Skip]:
    """It also takes the classes' names from among them."""
    label = next((u.arrays[choice.label].array for u in units if choice.label in u.arrays), None)
    reading.classes = label.classes if label else ()
    stated, unread = "fields" in reading.options, []
    for name, found in (
        (n, f) for u in units for n, f in u.arrays.items() if n not in choice.fields
    ):
        array = found.array
        lists_classes = roles.like_class_names(name) and array.is_text and roles.can_be_label(array)
        if lists_classes and label and not label.is_text and len(array) <= _MOST_CLASSES:
            columns.check_rows(found)
            with columns.opened(found, columns.TEXT) as column:
                classes = tuple(map(column.at, range(len(array))))
            if not reading.classes:
                reading.classes = classes
                reading.notes.append(f"The classes' names are those in {quoted(found.where)}.")
            if classes == reading.classes:
                continue
        reason = f"its shape {[*array.shape]} has no row for each row of {quoted(choice.main)}"
        reason = f"it {array.problem}" if array.problem else reason
        yield Skip(found.where, "not named by the option fields" if stated else reason)
        unread += [found.where] * (not stated)
    if unread:
        reading.notes.append(
            f"Not read, for the reasons in skipped.csv: {some(unread)}. The option fields chooses."
        )


def _notes(
    reading: Reading, choice: Choice, each: dict[str, list[Found]], names: dict[str, str]
) -> Iterator[str]:
    main, stated = each[choice.main][0], "label" in reading.options
    if not choice.label and roles.has_channels(main.array.shape):
        yield (
            f"{quoted(main.where)} has the shape {[*main.array.shape]}, and may be one picture. "
            "Its first axis is taken to count the records. If it is one, set records: files."
        )
    if renamed := [f"{quoted(old)} is {quoted(new)}" for old, new in names.items() if old != new]:
        yield f"In a record, {' and '.join(renamed)}." + " The option label chooses." * bool(
            choice.label and not stated
        )
    if not choice.label and not stated:
        unfit = [name for name in names if roles.like_label(name) and name != choice.main]
        yield "There are no labels" + (
            f": {some(unfit)} is not one integer or text a record, and stays a field."
            if unfit
            else "."
        )
    for name, own in each.items():
        if len({(found.array.dtype.kind, found.array.shape[1:]) for found in own}) > 1:
            yield f"The rows of {quoted(name)} differ in shape or type from shard to shard."
        if (dtype := own[0].array.dtype).kind in "Mm":
            yield f"{quoted(name)} holds {dtype.name}, which is kept as a count of its unit."
    if gaps := [f for own in each.values() for f in own if f.array.stored < 1]:
        yield (
            f"Chunks are missing from {some([found.where for found in gaps])} "
            f"({1 - gaps[0].array.stored:.1%} of the first), and are read as the fill value. "
            "Either they held nothing else, or they were lost or never written."
        )


def _records(
    unit: Unit, choice: Choice, names: dict[str, str], forms: dict[str, str]
) -> Iterator[Incoming | Skip]:
    main = unit.arrays[choice.main]
    if not len(main.array):
        yield Skip(main.where, "it has no rows")
    with ExitStack() as stack:
        own = {
            name: stack.enter_context(columns.opened(unit.arrays[name], forms[name], len(names)))
            for name in names
            if name in unit.arrays
        }
        for row in range(len(main.array)):
            try:
                # The label is read at once, so that a `limit` does not shift the classes' numbers.
                values = {
                    names[name]: column.at(row) if name == choice.label else partial(column.at, row)
                    for name, column in own.items()
                }
            except BadSample as error:
                yield Skip(f"{main.where}[{row}]", str(error), bad=True)
            else:
                yield Incoming(f"{main.where}[{row}]", values, unit.split)
