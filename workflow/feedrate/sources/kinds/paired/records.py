"""Makes the record of each paired sample, with its split and its class."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.records.fields import LABEL, MASK, TEXT
from feedrate.records.roles import BOXES
from feedrate.sources.class_folders import are_shards
from feedrate.sources.kinds.loose import labels_by_name
from feedrate.sources.kinds.paired.lists import JoinedLists
from feedrate.sources.kinds.paired.values import FieldReader
from feedrate.sources.layout import Layout
from feedrate.sources.listing import stem_of
from feedrate.sources.pairing.patterns import Pairing, Sample
from feedrate.sources.reading import AUDIO, Incoming, Reading, Skip
from feedrate.sources.registry import BY_NAMES
from feedrate.sources.splitting import LOOSE_SPLIT, split_named, usual_name

_GEOMETRY = (MASK, BOXES)
_JUDGED = 20_000  # files that tell whether their folders are shards
_IN_A_WHOLE_SPLIT = {MASK: ", so its masks in a batch are all 255", BOXES: ", so it has no objects"}


class RecordBuilder:
    def __init__(
        self,
        reading: Reading,
        pairing: Pairing,
        layout: Layout,
        lists: JoinedLists,
        fields: FieldReader,
    ) -> None:
        self._reading, self._pairing, self._layout = reading, pairing, layout
        self._lists, self._fields = lists, fields
        self._label_of = self._choose_labels()
        if reading.classes and self._label_of(pairing.sample(pairing.mains[0])) is not None:
            raise FeedrateError(
                f"source {quoted(reading.path)} names the classes of its masks or boxes, and a "
                "dataset has one list of classes. Leave out the labels, or set classes: none."
            )

    def _split_of(self, sample: Sample) -> str:
        if sample.split:
            return split_named(sample.split) or usual_name(sample.split)
        if self._reading.options.get("splits") == BY_NAMES:
            return split_named(stem_of(sample.path)) or LOOSE_SPLIT
        return self._lists.split_of(sample.path) or self._layout.split_and_label(sample.path)[0]

    def _choose_labels(self) -> Callable[[Sample], int | str | None]:
        options, pairing, lists = self._reading.options, self._pairing, self._lists
        first = pairing.sample(pairing.mains[0])
        if options.get("label") == "none" or LABEL in pairing.fields():
            return lambda _: None
        if pattern := options.get("label_pattern"):
            labels = dict(zip(pairing.mains, labels_by_name(pairing.mains, pattern), strict=True))
            return lambda sample: labels[sample.path]
        if first.label is not None:
            return lambda sample: sample.label
        if (
            "label" not in options
            and not lists.gives_labels
            and not self._folders_are_classes(first.field)
        ):
            return lambda _: None
        self._reading.notes += () if lists.gives_labels else self._layout.class_notes
        return lambda sample: (
            lists.class_of(sample.path) or self._layout.place_of(sample.path).label
        )

    def _folders_are_classes(self, main: str) -> bool:
        fields, names, files = {*self._pairing.fields()}, [*self._layout.labels], defaultdict(list)
        for path in self._pairing.mains[:_JUDGED]:
            if name := self._layout.place_of(path).label:
                files[name].append(path)
        if len(names) < 2 or are_shards(names, files):
            return False
        # Beside these, folders are cities, videos, patients or speakers as often as classes.
        is_speech = main == AUDIO and (TEXT in fields or self._lists.gives_text)
        if is_speech or fields & {*_GEOMETRY} or "patterns" in self._reading.options:
            self._reading.notes.append(
                f"Folders such as {some(names, 3)} are not read as classes. If they are, set the "
                "source option label: folder."
            )
            return False
        return True

    def _annotated_splits(self) -> set[tuple[str, str]]:
        """Each with a field that some of its samples have."""
        totals, having = Counter[str](), Counter[tuple[str, str]]()
        for sample in map(self._pairing.sample, self._pairing.mains):
            totals[split := self._split_of(sample)] += 1
            having.update((split, field) for field, files in sample.companions.items() if files)
        totals.pop(LOOSE_SPLIT if self._lists.gives_splits else "", None)
        for field in self._pairing.fields():
            if whole := [split for split in totals if not having[split, field]]:
                so = _IN_A_WHOLE_SPLIT.get(field, "")
                self._reading.notes.append(f"The split {some(whole)} has no files for {field}{so}.")
            lacking = sum(n - having[s, field] for s, n in totals.items() if s not in whole)
            if lacking and field != MASK:
                how = "with no objects" if field == BOXES else "without it"
                self._reading.notes.append(
                    f"Kept {how}, as there is no file for {field}: {counted(lacking, 'sample')}."
                )
        return {*+having}

    def records(self) -> Iterator[Incoming | Skip]:
        annotated, used = self._annotated_splits(), set[str]()
        geometry = [field for field in _GEOMETRY if field in self._pairing.fields()]
        for sample in map(self._pairing.sample, self._pairing.mains):
            split, label, files = self._split_of(sample), self._label_of(sample), sample.companions
            used.update(*files.values())
            is_unlisted = self._lists.gives_splits and split == LOOSE_SPLIT
            if is_unlisted and geometry and not any(map(files.get, geometry)):
                yield Skip(sample.path, "it is in no list of a split, and has no annotation")
            elif (split, MASK) in annotated and not files.get(MASK):
                yield Skip(sample.path, "it has no mask", True, split, label)
            else:
                known = {LABEL: label, TEXT: self._lists.text_of(sample.path)}
                yield Incoming(sample.path, self._fields.values(sample, known), split)
        main = self._pairing.sample(self._pairing.mains[0]).field
        for field in self._pairing.fields():
            is_bad = field in _GEOMETRY and "files" not in self._reading.options
            for path in (path for path in self._pairing.files(field) if path not in used):
                yield Skip(path, f"it is the {field} of no {main}", is_bad)
