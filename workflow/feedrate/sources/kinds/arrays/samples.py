"""A sample in one file, as `cat/3.npy`, or in several, as `images/3.npy` and `masks/3.npy`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import BadSample, FeedrateError, quoted, some
from feedrate.records.fields import LABEL
from feedrate.sources.kinds.arrays import columns, naming, roles
from feedrate.sources.kinds.arrays.choosing import Choice, label_of, named
from feedrate.sources.kinds.arrays.finding import Holder, arrays_of
from feedrate.sources.kinds.arrays.naming import Found
from feedrate.sources.kinds.loose import read_folder
from feedrate.sources.reading import Incoming, Reading, Skip, Value
from feedrate.sources.splitting import splits_of

Sample = dict[str, Holder]  # its files, each by the name for an array that has none
_OPENED = 32


def _paired(holders: list[Holder]) -> list[Sample] | None:
    """None, if every file is a sample of its own."""
    samples: defaultdict[tuple[str, str, str | None], Sample] = defaultdict(dict)
    for holder, title in zip(holders, naming.titles([h.bare for h in holders]), strict=True):
        split, name = naming.without_split(title.name)
        if samples[title.folder, title.shard, split].setdefault(name, holder) is not holder:
            return None
    several = [s for s in samples.values() if len(s) > 1 and any(map(roles.has_role, s))]
    return [*samples.values()] if 1 < len(several) > len(samples) / 2 else None


def _arrays(reading: Reading, sample: Sample) -> dict[str, Found]:
    found = {}
    for title, holder in sample.items():
        for array in arrays_of(reading, holder):
            name = "/".join(filter(None, (title, array.name))) or roles.UNNAMED
            where = "/".join(filter(None, (holder.path, array.name)))
            found[name] = Found(where, array.as_one_row())
    return found


def _value(found: Found, form: str = "", main: bool = False) -> Value:
    try:
        if found.array.problem:
            raise BadSample(f"{quoted(found.where)} {found.array.problem}")
        limits.check_sample(found.array.row_bytes)
        columns.check_rows(found)
        with columns.opened(found, form or columns.form_of(found, main)) as column:
            return column.at(0)
    except FeedrateError as error:
        raise BadSample(str(error)) from None


class _Samples:
    """Some samples from all over the source settle the fields' names."""

    def __init__(self, reading: Reading, samples: list[Sample]) -> None:
        self._reading, failure = reading, None
        seen: dict[str, Found] = {}
        for sample in samples[:: len(samples) // _OPENED + 1]:
            try:
                seen |= {
                    n: f
                    for n, f in _arrays(reading, sample).items()
                    if n not in seen or not f.array.problem
                }
            except FeedrateError as error:
                failure = failure or error
        if not seen:
            raise failure or FeedrateError(f"source {quoted(reading.path)} holds no arrays.")
        arrays = {name: found.array for name, found in seen.items()}
        self._stated = "fields" in reading.options
        fields = named("fields", reading.options.get("fields", ["*"]), [*arrays])
        for name in (name for name in fields if arrays[name].problem):
            advice = " Name the other arrays with the option fields." * (len(fields) > 1)
            raise FeedrateError(f"{quoted(seen[name].where)} {arrays[name].problem}.{advice}")
        self._main = main = max(fields, key=lambda name: roles.weight(name, arrays[name]))
        self.label = label_of(reading, arrays, main)
        choice = Choice(main, self.label, [*dict.fromkeys(filter(None, [*fields, self.label]))])
        self._names = choice.names(arrays, roles.holds_pictures(arrays[main]))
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
            for key, found in arrays.items():
                if key == self.label:
                    if not found.array.is_column:
                        raise BadSample(f"{quoted(found.where)} is more than one label")
                    values[LABEL] = _value(found, columns.CLASS)
                elif key in self._names or not self._stated:
                    own = self._names.get(key, key)
                    own += "_" * (own == LABEL and label is not None)
                    values[own] = partial(_value, found, main=key == self._main)
                else:
                    yield Skip(found.where, "not named by the option fields")
        except FeedrateError as error:
            yield Skip(name, str(error), bad=True)
        else:
            yield Incoming(name, values, split)


def read_samples(
    reading: Reading, holders: list[Holder], skips: list[Skip]
) -> Iterator[Incoming | Skip]:
    paired = _paired(holders)
    if not paired and not any(holder.members for holder in holders):
        yield from _in_class_folders(reading, holders, skips)
        return
    samples = paired or [{"": holder} for holder in holders]
    reader, paths = _Samples(reading, samples), [min(h.path for h in s.values()) for s in samples]
    reading.found = (
        f"{counted(len(samples), 'sample')} in {counted(len(holders), 'file')} of arrays"
    )
    if not reader.label:
        reading.notes.append("There are no labels.")
    yield from skips
    splits = splits_of(paths, reading.options.get("splits"))
    for path, sample in zip(paths, samples, strict=True):
        yield from reader.record(path or reading.path.name, sample, splits[path], None)


def _in_class_folders(
    reading: Reading, holders: list[Holder], skips: list[Skip]
) -> Iterator[Incoming | Skip]:
    known = {skip.name: skip for skip in skips}
    lists = [h.path for h in holders if roles.like_label(naming.without_split(h.bare)[1]) == 2]
    if lists and len(lists) < len(holders):
        known |= {path: Skip(path, "nothing says which file each label is for") for path in lists}
        reading.notes.append(
            f"Not read, as nothing says which file each label is for: {some(lists)}."
        )
    by_path = {holder.path: holder for holder in holders if holder.path not in known}
    reader = _Samples(reading, [{"": holder} for holder in by_path.values()])
    by_folder = not reader.label and reading.options.get("label") != "none"
    before = len(reading.notes)
    for item in read_folder(reading, "array", by_path.__contains__, lambda path: {}):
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
