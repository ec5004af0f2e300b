"""Arrays whose first axis counts the records."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.sources.kinds.arrays import roles, row_reader
from feedrate.sources.kinds.arrays.array import NUMBERS, Array
from feedrate.sources.kinds.arrays.discovery import ArrayFile, arrays_of
from feedrate.sources.kinds.arrays.field_selection import Selection, refuse_gaps, select_fields
from feedrate.sources.kinds.arrays.row_reader import ARRAY, CLASS, TEXT, form_of, open_rows
from feedrate.sources.kinds.arrays.shard_names import ArrayShard, shards_of
from feedrate.sources.questions import Question
from feedrate.sources.reading import IMAGE, Incoming, Reading, Skip

_HARDLY_WRITTEN, _MANY_ROWS = 0.01, 1_000_000
_MOST_CLASSES = 1_000_000
_LONG_STREAM, _LONG_SIDE, _SPATIAL = 100_000, 2048, ("y", "lat", "latitude")
_ByField = dict[str, list[Array]]  # each field's array in every shard


def read_rows(reading: Reading, files: list[ArrayFile]) -> Iterator[Incoming | Skip]:
    shards = shards_of(reading, {file: arrays_of(reading, file) for file in files})
    selection = select_fields(reading, shards)
    with_main = [shard for shard in shards if selection.main in shard.arrays]
    by_name = {n: [s.arrays[n] for s in with_main if n in s.arrays] for n in selection.fields}
    _ask_if_one_array(reading, selection, by_name[selection.main][0])
    for array in (array for own in by_name.values() for array in own):
        row_reader.check_rows(array)
    for array in by_name[selection.main]:
        _refuse_empty_rows(array)
    refuse_gaps(reading, ((name, array) for name, own in by_name.items() for array in own))
    first = {name: max(own, key=lambda one: len(one) > 0) for name, own in by_name.items()}
    forms = {
        name: CLASS if name == selection.label else form_of(array, name == selection.main)
        for name, array in first.items()
    }
    pictures = forms[selection.main] == IMAGE or roles.holds_pictures(first[selection.main])
    names = selection.names(first, pictures)
    reading.varying |= {
        names[n] for n, array in first.items() if array.vlen == NUMBERS and forms[n] == ARRAY
    }

    kinds = " and ".join(dict.fromkeys(file.kind for file in files))
    count = sum(len(array) for array in by_name[selection.main])
    reading.found = f"{kinds} arrays of {counted(count, 'row')}"
    if len(files) > 1:
        reading.found += f" in {len(files):,} files"
    yield from _left_out(reading, shards, selection)
    reading.notes += _notes(reading, selection, by_name, names)
    for shard in with_main:
        yield from _records(shard, selection, names, forms)


def _ask_if_one_array(reading: Reading, selection: Selection, main: Array) -> None:
    """Where rows would be the lines of a picture, or single tokens."""
    if selection.label or "records" in reading.options or main.dtype.kind not in "iuf":
        return
    rows = {"each row is a sample": {"records": "rows"}}
    if len(main.shape) == 1:
        if len(selection.fields) == 1 and main.dtype.kind != "f" and len(main) > _LONG_STREAM:
            saw = f"{quoted(main.where)} may be a stream of tokens."
            raise Question(saw, {"read runs of 1,024": {"window": 1024}, **rows})
        return
    is_cut = bool(main.chunk) and main.chunk[1] < main.shape[1]
    is_flat = len(main.shape) == 2 or roles.has_channels(main.shape)
    is_wide = is_flat and min(main.shape[:2]) >= _LONG_SIDE
    is_square = main.shape[0] == main.shape[1]
    if {*main.axes[:1]} & {*_SPATIAL} or (is_wide and (is_cut or is_square or main.shape[2:])):
        saw = f"{quoted(main.where)} has the shape {[*main.shape]}, and may be one large picture."
        raise Question(
            saw, {"read patches": {"window": [min(256, n) for n in main.shape[:2]]}, **rows}
        )


def _refuse_empty_rows(array: Array) -> None:
    """A header of a few bytes can state billions of rows that hold nothing."""
    if len(array) and not array.row_bytes:
        raise FeedrateError(
            f"{quoted(array.where)} has the shape {[*array.shape]}: its rows are empty."
        )
    large = len(array) > _MANY_ROWS or len(array) * array.row_bytes > limits.SAMPLE_BYTES
    if large and array.stored < _HARDLY_WRITTEN:
        raise FeedrateError(
            f"{quoted(array.where)} promises the shape {[*array.shape]}, but under "
            f"{_HARDLY_WRITTEN:.0%} of it is stored. Copy the rest, or cut it to what was written."
        )


def _left_out(reading: Reading, shards: list[ArrayShard], selection: Selection) -> Iterator[Skip]:
    """Lists the arrays that are no fields, and takes the names of the classes from among them."""
    labels = (s.arrays[selection.label] for s in shards if selection.label in s.arrays)
    label = next(labels, None)
    reading.classes = label.classes if label else ()
    stated, unread = "fields" in reading.options, []
    unused = ((n, f) for s in shards for n, f in s.arrays.items() if n not in selection.fields)
    for name, array in unused:
        lists_classes = roles.like_class_names(name) and array.is_text and roles.can_be_label(array)
        if lists_classes and label and not label.is_text and len(array) <= _MOST_CLASSES:
            row_reader.check_rows(array)
            refuse_gaps(reading, [(name, array)])
            with open_rows(array, TEXT) as reader:
                classes = tuple(map(reader.at, range(len(array))))
            if not reading.classes:
                reading.classes = classes
                reading.notes.append(f"The classes' names are those in {quoted(array.where)}.")
            if classes == reading.classes:
                continue
        reason = f"its shape {[*array.shape]} has no row for each row of {quoted(selection.main)}"
        reason = "it is the coordinate of another dimension" if array.is_coordinate else reason
        reason = f"it {array.problem}" if array.problem else reason
        yield Skip(array.where, "not named by the option fields" if stated else reason)
        if not stated:
            unread.append(array.where)
    if unread:
        reading.notes.append(
            f"Not read, for the reasons in skipped.csv: {some(unread)}. The option fields chooses."
        )


def _notes(
    reading: Reading, selection: Selection, by_name: _ByField, names: dict[str, str]
) -> Iterator[str]:
    main, stated = by_name[selection.main][0], "label" in reading.options
    if not selection.label and roles.has_channels(main.shape):
        yield (
            f"{quoted(main.where)} has the shape {[*main.shape]}, and may be one picture. "
            "Its first axis is taken to count the records. If it is one, set records: files."
        )
    if main.axes[:1] == ("time",):
        yield "Each time step is a sample. For several in their order, set window: {time: 4}."
    if renamed := [f"{quoted(old)} is {quoted(new)}" for old, new in names.items() if old != new]:
        advice = " The option label chooses." if selection.label and not stated else ""
        yield f"In a record, {' and '.join(renamed)}.{advice}"
    if not selection.label and not stated:
        unfit = [name for name in names if roles.like_label(name) and name != selection.main]
        why = f": {some(unfit)} is not one integer or text a record, and stays a field"
        yield f"There are no labels{why if unfit else ''}."
    for name, own in by_name.items():
        if len({(array.dtype.kind, array.shape[1:]) for array in own}) > 1:
            yield f"The rows of {quoted(name)} differ in shape or type from shard to shard."
        if (dtype := own[0].dtype).kind in "Mm":
            yield f"{quoted(name)} holds {dtype.name}, which is kept as a count of its unit."


def _records(
    shard: ArrayShard, selection: Selection, names: dict[str, str], forms: dict[str, str]
) -> Iterator[Incoming | Skip]:
    main, label = shard.arrays[selection.main], selection.label
    if not len(main):
        yield Skip(main.where, "it has no rows")
    with ExitStack() as stack:
        own = {
            name: stack.enter_context(open_rows(shard.arrays[name], forms[name], len(names)))
            for name in names
            if name in shard.arrays
        }
        for row in range(len(main)):
            try:
                # The label is read at once, so that a `limit` does not shift the classes' numbers.
                values = {
                    names[name]: reader.at(row) if name == label else partial(reader.at, row)
                    for name, reader in own.items()
                }
            except BadSample as error:
                yield Skip(f"{main.where}[{row}]", str(error), True, shard.split)
            else:
                yield Incoming(f"{main.where}[{row}]", values, shard.split)
