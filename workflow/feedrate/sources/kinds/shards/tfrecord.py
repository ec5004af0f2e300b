"""TFRecord files of any features, and the folders of TensorFlow Datasets."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from feedrate import limits
from feedrate.containers import tfrecord
from feedrate.containers.example import BYTES, FLOAT, INT, Example, NoExample
from feedrate.containers.records import LONGEST_LABEL
from feedrate.containers.stream import Stream
from feedrate.containers.tfrecord import MANY, ONE, RAGGED, STEPS, FeatureMapping, Rules
from feedrate.errors import BadSample, FeedrateError, quoted, some, unknown
from feedrate.records.fields import LABEL
from feedrate.sources.kinds.shards import tfds
from feedrate.sources.kinds.shards.shard_set import (
    MOST_CLASSES,
    NO_LABEL,
    ShardFile,
    ShardSet,
    content_of,
)
from feedrate.sources.reading import AUDIO, IMAGE

_USUAL = {IMAGE: ("image/encoded", "image"), AUDIO: ("audio/encoded", "audio")}
_LABELS = ("image/class/label", "label")
_PROTOBUF = "pb"


@dataclass
class _Stats:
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
                head = example.data[runs[0][0] : min(runs[0][1], runs[0][0] + LONGEST_LABEL + 1)]
                self.contents[name, content_of(head)] += 1
                if name in labels and len(self.texts[name]) <= MOST_CLASSES:
                    self.texts[name].add(head)
        for name, steps in example.lists.items():
            self.steps[name] |= {(step.kind, step.length) for step in steps}
            self.lengths[name].add(len(steps))
        if len(self.features) + len(self.steps) > limits.FIELDS:
            raise BadSample(f"past the limit of {limits.FIELDS:,} features in a source")

    def merge(self, other: "_Stats") -> None:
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


def _stats_of(file: ShardFile, stream: Stream, labels: tuple[str, ...]) -> _Stats | Counter[str]:
    """For a file with a record that is no Example: what its records hold."""
    stats: _Stats | None = _Stats()
    contents: Counter[str] = Counter()
    for start, length in tfrecord.frames(stream):
        data = tfrecord.data_at(stream, start, length)
        file.records += 1
        contents[content_of(data[:64])] += 1
        try:
            if stats:
                stats.add(Example(data), labels)
        except NoExample:
            stats = None
        except BadSample as error:
            raise stream.error(f"the record at offset {start} is {error}") from None
    return stats if stats and (stats.features or stats.steps) else contents


def infer_fields(shards: ShardSet) -> None:
    tfds_info, given = tfds.read_info(shards), shards.reading.options.get("label")
    only = tfds_info.labels if len(tfds_info.labels) == 1 else []
    labels = () if given == NO_LABEL else (given,) if given else (*_LABELS, *only)
    stats, raw, contents = _Stats(), [], Counter[str]()
    for file, stream in shards.streams():
        if isinstance(found := _stats_of(file, stream, labels), _Stats):
            stats.merge(found)
        elif found:
            raw.append(stream.name)
            contents += found
            file.unsupported["dali"] = f"DALI reads only Examples, which {quoted(file.path)} lacks"

    roles = {
        name: role for role in _USUAL if (name := _feature_for(shards, stats, role)) is not None
    }
    label, classes = _label(shards, stats, labels)
    marker = ""
    if label is not None:
        roles[label] = LABEL
        shards.reading.classes = tuple(classes) or tfds.class_names(shards, tfds_info, label)
        if stats.features.get(tfrecord.LABEL_ABSENT.decode()) == {(INT, 1)}:
            del stats.features[marker := tfrecord.LABEL_ABSENT.decode()]
    elif len(tfds_info.labels) > 1 and not given:
        shards.note(f"There are no labels. The option label can choose {some(tfds_info.labels)}.")
    elif not given:
        single = (n for n, seen in sorted(stats.features.items()) if seen == {(INT, 1)})
        if likely := [name for name in single if re.search("class|label|target", name)]:
            shards.note(f"There are no labels. The option label can choose {some(likely, 3)}.")
    forms = [*_features(shards, stats, roles, tfds_info), *_lists(shards, stats)]
    raw_field = ""
    if raw:
        content = contents.most_common(1)[0][0]
        raw_field = (
            content if content in shards.expect else shards.name_field(content or "record", [])
        )
        shards.expect[raw_field] = content
        shards.note(f"The records of {some(raw, 2)} are no Examples: each is {quoted(raw_field)}.")
    shards.rules = Rules(forms, raw, raw_field, classes, marker)


def _feature_for(shards: ShardSet, stats: _Stats, role: str) -> str | None:
    names = [name for name in sorted(stats.features) if stats.holds(name, role)]
    if usual := [name for name in _USUAL[role] if name in names]:
        return usual[0]
    if len(names) == 1:
        shards.note(f"The {role} is the feature {quoted(names[0])}.")
        return names[0]
    if names:
        shards.note(f"No feature is the {role}, as several could be: {some(names, 3)}.")
    return None


def _label(
    shards: ShardSet, stats: _Stats, labels: tuple[str, ...]
) -> tuple[str | None, list[str]]:
    for name in labels:
        if stats.features.get(name) == {(INT, 1)}:
            return name, []
        if stats.features.get(name) == {(BYTES, 1)} and len(stats.texts[name]) <= MOST_CLASSES:
            texts = stats.texts[name]
            if max(map(len, texts)) <= LONGEST_LABEL and (names := shards.use_as_classes(texts)):
                examples = some(names, 2)
                shards.note(f"The classes are the names in {quoted(name)}, such as {examples}.")
                return name, names
    if (given := shards.reading.options.get("label")) and labels:
        problem = f"{quoted(given)} is not one integer or one short name in each record."
        if given not in stats.features:
            problem = unknown("feature", given, sorted(stats.features))
        raise FeedrateError(f"source option label: {problem}")
    return None, []


def _features(
    shards: ShardSet, stats: _Stats, roles: dict[str, str], tfds_info: tfds.TfdsInfo
) -> Iterator[FeatureMapping]:
    for name, role in roles.items():
        if role != LABEL:
            shards.expect[role] = role
        kind = BYTES if role != LABEL or name in stats.texts else INT
        yield FeatureMapping(shards.name_field(role, [name]), name, kind, ONE)
    for name in sorted(stats.features.keys() - roles.keys()):
        seen = stats.features[name]
        kinds = sorted({kind for kind, length in seen if length})
        kinds = kinds or [max(kind for kind, _ in seen) or FLOAT]
        if len(kinds) > 1:
            shards.note(f"The feature {quoted(name)} is {' or '.join(kinds)}: a field for each.")
        for kind in kinds:
            lengths = {n for k, n in seen if (k == kind if n else kind == kinds[0])}
            how = ONE if lengths == {1} else MANY
            wanted = f"{name}.{kind}" if len(kinds) > 1 else name
            # An integer of that name would be the label, though it was not chosen.
            field_name = shards.name_field(
                wanted, [name], [LABEL] if how == ONE and kind == INT else []
            )
            shape = tfds_info.shapes.get(name) or []
            if how == MANY and kind == BYTES:
                shards.media[field_name] = _PROTOBUF
                shards.unsupported.setdefault(
                    "dali", f"DALI reads no list of bytes, such as {quoted(name)}"
                )
            elif len(lengths) > 1 or lengths == {0}:
                shards.reading.varying.add(field_name)
            fits = 0 < len(shape) <= 32 and lengths == {math.prod(shape)}
            yield FeatureMapping(field_name, name, kind, how, shape if fits else [-1])


def _lists(shards: ShardSet, stats: _Stats) -> Iterator[FeatureMapping]:
    for name, seen in sorted(stats.steps.items()):
        field_name = shards.name_field(name, [name])
        shards.unsupported["dali"] = (
            f"DALI reads no feature list of a SequenceExample, as {quoted(name)}"
        )
        kind, width = min(seen, default=("", 0))
        if len(seen) == 1 and width and kind != BYTES:
            if len(stats.lengths[name]) > 1:
                shards.reading.varying.add(field_name)
            yield FeatureMapping(field_name, name, kind, STEPS, [-1, width])
        else:
            shards.media[field_name] = _PROTOBUF
            yield FeatureMapping(field_name, name, "", RAGGED)
