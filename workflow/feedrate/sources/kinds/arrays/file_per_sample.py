"""A sample in one file, as `cat/3.npy`, or in several, as `images/3.npy` and `masks/3.npy`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.records.fields import LABEL
from feedrate.sequences import spread
from feedrate.sources.kinds.arrays import field_selection, roles, row_reader, shard_names
from feedrate.sources.kinds.arrays.array import Array
from feedrate.sources.kinds.arrays.discovery import ArrayFile, arrays_of
from feedrate.sources.kinds.arrays.field_selection import OTHER_ARRAYS, Selection
from feedrate.sources.kinds.loose import read_folder
from feedrate.sources.reading import Incoming, Reading, Skip, Value
from feedrate.sources.splitting import splits_of

Sample = dict[str, ArrayFile]  # its files, each by the name for an array that has none
_OPENED = 32


def _paired(files: list[ArrayFile]) -> list[Sample] | None:
    """None, if every file is a sample of its own."""
    samples: defaultdict[tuple[str, str, str | None], Sample] = defaultdict(dict)
    for file, parts in zip(files, shard_names.path_parts([f.stem for f in files]), strict=True):
        split, name = shard_names.without_split(parts.name)
        if samples[parts.folder, parts.shard, split].setdefault(name, file) is not file:
            return None
    several = [s for s in samples.values() if len(s) > 1 and any(map(roles.has_role, s))]
    return [*samples.values()] if 1 < len(several) > len(samples) / 2 else None


def _arrays(reading: Reading, sample: Sample) -> dict[str, Array]:
    arrays = {}
    for prefix, file in sample.items():
        for array in arrays_of(reading, file):
            name = "/".join(filter(None, (prefix, array.name))) or roles.UNNAMED
            arrays[name] = array.as_one_row()
    return arrays


def _value(array: Array, form: str = "", main: bool = False) -> Value:
    try:
        if array.problem:
            raise BadSample(f"{quoted(array.where)} {array.problem}")
        limits.check_sample(array.row_bytes)
        row_reader.check_rows(array)
        with row_reader.open_rows(array, form or row_reader.form_of(array, main)) as column:
            return column.at(0)
    except FeedrateError as error:
        raise BadSample(str(error)) from None


class _SampleReader:
    """Makes records. A few samples from all over the source decide the fields' names."""

    def __init__(self, reading: Reading, samples: list[Sample]) -> None:
        self._reading, failure = reading, None
        arrays: dict[str, Array] = {}
        for sample in spread(samples, _OPENED):
            try:
                for name, array in _arrays(reading, sample).items():
                    if name not in arrays or not array.problem:
                        arrays[name] = array
            except FeedrateError as error:
                failure = failure or error
        if not arrays:
            raise failure or FeedrateError(f"source {quoted(reading.path)} holds no arrays.")
        self._stated = "fields" in reading.options
        fields = field_selection.named_by_option(
            "fields", reading.options.get("fields", ["*"]), [*arrays]
        )
        if broken := next((arrays[name] for name in fields if arrays[name].problem), None):
            advice = OTHER_ARRAYS if len(fields) > 1 else ""
            raise FeedrateError(f"{quoted(broken.where)} {broken.problem}.{advice}")
        self._main = main = max(fields, key=lambda name: roles.main_score(name, arrays[name]))
        self.label = field_selection.label_of(reading, arrays, main)
        fields = [*dict.fromkeys(filter(None, [*fields, self.label]))]
        selection = Selection(main, self.label, fields)
        self._names = selection.names(arrays, roles.holds_pictures(arrays[main]))
        if unread := [name for name in arrays if name not in self._names]:
            reading.notes.append(f"Not named by the option fields: {some(unread)}.")
        if self.label:
            reading.notes.append(f"The label is {quoted(self.label)}, from inside each sample.")

    def record(
        self, name: str, sample: Sample, split: str, label: Value
    ) -> Iterator[Incoming | Skip]:
        values: dict[str, Value] = {LABEL: label} if label is not None else {}
        try:
            arrays = _arrays(self._reading, sample)
            if self._main not in arrays:
                raise BadSample(f"it has no {quoted(self._main)}")
            for key, array in arrays.items():
                if key == self.label:
                    if not array.is_column:
                        raise BadSample(f"{quoted(array.where)} is more than one label")
                    values[LABEL] = _value(array, row_reader.CLASS)
                elif key in self._names or not self._stated:
                    own = self._names.get(key, key)
                    if own == LABEL and label is not None:
                        own += "_"
                    values[own] = partial(_value, array, main=key == self._main)
                else:
                    yield Skip(array.where, "not named by the option fields")
        except FeedrateError as error:
            yield Skip(name, str(error), True, split, label)
        else:
            read = (key for key in arrays if key in self._names or not self._stated)
            field_selection.refuse_gaps(self._reading, ((key, arrays[key]) for key in read))
            yield Incoming(name, values, split)


def read_files(
    reading: Reading, files: list[ArrayFile], skips: list[Skip]
) -> Iterator[Incoming | Skip]:
    paired = _paired(files)
    if not paired and not any(file.members for file in files):
        yield from _in_class_folders(reading, files, skips)
        return
    samples = paired or [{"": file} for file in files]
    reader = _SampleReader(reading, samples)
    paths = [min(file.path for file in sample.values()) for sample in samples]
    count = counted(len(samples), "sample")
    reading.found = f"{count} in {counted(len(files), 'file')} of arrays"
    if not reader.label:
        reading.notes.append("There are no labels.")
    yield from skips
    splits = splits_of(paths, reading.options.get("splits"))
    for path, sample in zip(paths, samples, strict=True):
        yield from reader.record(path or reading.path.name, sample, splits[path], None)


def _in_class_folders(
    reading: Reading, files: list[ArrayFile], skips: list[Skip]
) -> Iterator[Incoming | Skip]:
    known = {skip.name: skip for skip in skips}
    lists = [f.path for f in files if roles.like_label(shard_names.without_split(f.stem)[1]) == 2]
    if lists and len(lists) < len(files):
        known |= {path: Skip(path, "nothing says which file each label is for") for path in lists}
        reading.notes.append(
            f"Not read, as nothing says which file each label is for: {some(lists)}."
        )
    by_path = {file.path: file for file in files if file.path not in known}
    reader = _SampleReader(reading, [{"": file} for file in by_path.values()])
    by_folder = not reader.label and reading.options.get("label") != "none"
    before = len(reading.notes)
    for item in read_folder(reading, "array", roles.UNNAMED, by_path.__contains__):
        if isinstance(item, Skip):
            yield known.get(item.name, item)
            continue
        assert not callable(item.values)
        label = item.values[LABEL] if by_folder else None
        yield from reader.record(item.name, {"": by_path[item.name]}, item.split, label)
    # This kind takes no label_pattern, and what is said of class folders may not apply.
    said = reading.notes[before:]
    reading.notes[before:] = (
        n for n in said if "label_pattern" not in n and (by_folder or "split" in n)
    )
    reading.classes = reading.classes if by_folder else ()
