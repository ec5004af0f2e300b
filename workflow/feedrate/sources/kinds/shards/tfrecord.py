"""TFRecord files of any features, and the folders of TensorFlow Datasets."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from feedrate import limits
from feedrate.errors import BadSample, FeedrateError, quoted, some, unknown
from feedrate.formats.foreign.example import BYTES, FLOAT, INT, Example, NoExample
from feedrate.formats.foreign.stream import Stream
from feedrate.formats.foreign.tfrecord import MANY, ONE, RAGGED, STEPS, Form, Rules, data_at, frames
from feedrate.formats.tfrecord import UNLABELLED
from feedrate.records.fields import LABEL
from feedrate.sources.kinds.shards import tfds
from feedrate.sources.kinds.shards.survey import NO_LABEL, File, Survey, content_of, read_all
from feedrate.sources.reading import AUDIO, IMAGE, Incoming, Reading, Skip

_USUAL = {IMAGE: ("image/encoded", "image"), AUDIO: ("audio/encoded", "audio")}
_LABELS = ("image/class/label", "label")
_LONGEST_NAME, _MOST_CLASSES = 256, 1_000_000
_PROTOBUF = "pb"


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    return read_all("tfrecord", reading)


@dataclass
class _Tally:
    """Counts of what was seen, so that those of a file can be added to the rest or dropped."""

    # By name: each kind and length that a feature, or a step of a feature list, has had.
    features: defaultdict[str, set[tuple[str, int]]] = field(
        default_factory=lambda: defaultdict(set)
    )
    steps: defaultdict[str, set[tuple[str, int]]] = field(default_factory=lambda: defaultdict(set))
    lengths: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    contents: Counter[tuple[str, str]] = field(default_factory=Counter)
    texts: defaultdict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))

    def add(self, example: Example, labels: tuple[str, ...]) -> None:
        for name, (kind, runs, length) in example.features.items():
            self.features[name].add((kind, length))
            if kind == BYTES and length == 1:
                head = example.data[runs[0][0] : min(runs[0][1], runs[0][0] + _LONGEST_NAME + 1)]
                self.contents[name, content_of(head)] += 1
                if name in labels and len(self.texts[name]) <= _MOST_CLASSES:
                    self.texts[name].add(head)
        for name, steps in example.lists.items():
            self.steps[name] |= {(step.kind, step.length) for step in steps}
            self.lengths[name].add(len(steps))
        if len(self.features) + len(self.steps) > limits.FIELDS:
            raise BadSample(f"past the limit of {limits.FIELDS:,} features in a source")

    def absorb(self, other: "_Tally") -> None:
        self.contents += other.contents
        for part in ("features", "steps", "lengths", "texts"):
            for name, values in vars(other)[part].items():
                vars(self)[part][name] |= values

    def holds(self, name: str, content: str) -> bool:
        """Most of them, so that a broken picture is a bad sample and hides nothing."""
        if any(n > 1 or (n and kind != BYTES) for kind, n in self.features.get(name, ())):
            return False
        counts = {one: self.contents[name, one] for one in (IMAGE, AUDIO, "")}
        return 0 < 2 * counts[content] >= sum(counts.values())


def _tally(file: File, stream: Stream, labels: tuple[str, ...]) -> _Tally | Counter[str]:
    """For a file with a record that is no Example: what its records hold."""
    tally: _Tally | None = _Tally()
    contents: Counter[str] = Counter()
    for start, length in frames(stream):
        data = data_at(stream, start, length)
        file.records += 1
        contents[content_of(data[:64])] += 1
        try:
            if tally:
                tally.add(Example(data), labels)
        except NoExample:
            tally = None
        except BadSample as error:
            raise stream.error(f"the record at offset {start} is {error}") from None
    return tally if tally and (tally.features or tally.steps) else contents


def examine(survey: Survey) -> None:
    described, given = tfds.describe(survey), survey.reading.options.get("label")
    only = described.labels if len(described.labels) == 1 else []
    labels = () if given == NO_LABEL else (given,) if given else (*_LABELS, *only)
    tally, raw, contents = _Tally(), [], Counter[str]()
    for file, stream in survey.streams():
        if isinstance(found := _tally(file, stream, labels), _Tally):
            tally.absorb(found)
        elif found:
            raw.append(stream.name)
            contents += found
            file.limits["dali"] = f"DALI reads only Examples, which {quoted(file.path)} lacks"

    roles = {name: role for role in _USUAL if (name := _holder(survey, tally, role)) is not None}
    label, classes = _label(survey, tally, labels)
    marker = ""
    if label is not None:
        roles[label] = LABEL
        survey.reading.classes = tuple(classes) or tfds.class_names(survey, described, label)
        if tally.features.get(UNLABELLED.decode()) == {(INT, 1)}:
            del tally.features[marker := UNLABELLED.decode()]
    elif len(described.labels) > 1 and not given:
        survey.note(f"There are no labels. The option label can choose {some(described.labels)}.")
    elif not given:
        single = (n for n, seen in sorted(tally.features.items()) if seen == {(INT, 1)})
        if likely := [name for name in single if re.search("class|label|target", name)]:
            survey.note(f"There are no labels. The option label can choose {some(likely, 3)}.")
    forms = [*_features(survey, tally, roles, described), *_lists(survey, tally)]
    raw_field = ""
    if raw:
        content = contents.most_common(1)[0][0]
        raw_field = (
            content if content in survey.expect else survey.name_field(content or "record", [])
        )
        survey.expect |= {raw_field: content}
        survey.note(f"The records of {some(raw, 2)} are no Examples: each is {quoted(raw_field)}.")
    survey.rules = Rules(forms, raw, raw_field, classes, marker)


def _holder(survey: Survey, tally: _Tally, role: str) -> str | None:
    names = [name for name in sorted(tally.features) if tally.holds(name, role)]
    if usual := [name for name in _USUAL[role] if name in names]:
        return usual[0]
    if len(names) == 1:
        survey.note(f"The {role} is the feature {quoted(names[0])}.")
        return names[0]
    if names:
        survey.note(f"No feature is the {role}, as several could be: {some(names, 3)}.")
    return None


def _label(survey: Survey, tally: _Tally, labels: tuple[str, ...]) -> tuple[str | None, list[str]]:
    for name in labels:
        if tally.features.get(name) == {(INT, 1)}:
            return name, []
        if tally.features.get(name) == {(BYTES, 1)} and len(tally.texts[name]) <= _MOST_CLASSES:
            names = sorted(text.decode(errors="replace") for text in tally.texts[name])
            short = max(map(len, tally.texts[name])) <= _LONGEST_NAME
            if short and all(one and one.isprintable() and "\ufffd" not in one for one in names):
                survey.note(
                    f"The classes are the names in {quoted(name)}, such as {some(names, 2)}."
                )
                survey.limits["dali"] = "DALI cannot number labels that are names"
                return name, names
    if (given := survey.reading.options.get("label")) and labels:
        problem = f"{quoted(given)} is not one integer or one short name in each record."
        if given not in tally.features:
            problem = unknown("feature", given, sorted(tally.features))
        raise FeedrateError(f"source option label: {problem}")
    return None, []


def _features(
    survey: Survey, tally: _Tally, roles: dict[str, str], described: tfds.Described
) -> Iterator[Form]:
    for name, role in roles.items():
        survey.expect |= {} if role == LABEL else {role: role}
        kind = BYTES if role != LABEL or name in tally.texts else INT
        yield Form(survey.name_field(role, [name]), name, kind, ONE)
    for name in sorted(tally.features.keys() - roles.keys()):
        seen = tally.features[name]
        kinds = sorted({kind for kind, length in seen if length})
        kinds = kinds or [max(kind for kind, _ in seen) or FLOAT]
        if len(kinds) > 1:
            survey.note(f"The feature {quoted(name)} is {' or '.join(kinds)}: a field for each.")
        for kind in kinds:
            lengths = {n for k, n in seen if (k == kind if n else kind == kinds[0])}
            how, wanted = ONE if lengths == {1} else MANY, name + f".{kind}" * (len(kinds) > 1)
            # An integer of that name would be the label, though it was not chosen.
            own = survey.name_field(wanted, [name], [LABEL] * (how == ONE and kind == INT))
            shape = described.shapes.get(name) or []
            if how == MANY and kind == BYTES:
                survey.media[own] = _PROTOBUF
                survey.limits.setdefault(
                    "dali", f"DALI reads no list of bytes, such as {quoted(name)}"
                )
            elif len(lengths) > 1 or lengths == {0}:
                survey.reading.varying.add(own)
            fits = 0 < len(shape) <= 32 and lengths == {math.prod(shape)}
            yield Form(own, name, kind, how, shape if fits else [-1])


def _lists(survey: Survey, tally: _Tally) -> Iterator[Form]:
    for name, seen in sorted(tally.steps.items()):
        own = survey.name_field(name, [name])
        survey.limits["dali"] = (
            f"DALI reads no feature list of a SequenceExample, as {quoted(name)}"
        )
        kind, width = min(seen, default=("", 0))
        if len(seen) == 1 and width and kind != BYTES:
            survey.reading.varying |= {own} if len(tally.lengths[name]) > 1 else set()
            yield Form(own, name, kind, STEPS, [-1, width])
        else:
            survey.media[own] = _PROTOBUF
            yield Form(own, name, "", RAGGED)
