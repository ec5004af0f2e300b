"""References: the payloads and label of a sample, as each container's own library yields it."""

import numpy as np

from feedrate.containers import recordio
from feedrate.containers.detection import CONTAINERS
from feedrate.containers.example import BYTES, INT
from feedrate.containers.records import stored_form
from feedrate.containers.tar import normalised
from feedrate.containers.tfrecord import DTYPES, ONE, RAGGED, STEPS, FeatureMapping
from feedrate.records.fields import LABEL


def parser(layout, schema):
    container = layout["container"]
    rules = CONTAINERS[container].rules(**layout["rules"])
    first = f"{layout['source']}/{layout['files'][0]['path']}"
    make = {"tar": _tar, "tfrecord": _tfrecord, "recordio": _recordio}[container]
    parse = make(rules, schema.payloads, first)
    return parse if schema.label else lambda sample: (parse(sample)[0], -1)


def _tar(rules, fields, path):
    endings = [[e for e, name in rules.fields.items() if name == f.name] for f in fields]

    def parse_loose(sample):
        found = {key.rpartition(".")[2]: data for key, data in sample.items()}
        label = rules.folder_of(normalised(sample["__key__"]))[1]
        payloads = [next((found[e] for e in choices if e in found), None) for choices in endings]
        return payloads, -1 if label is None else label

    def parse(sample):
        payloads = [
            sample.get(choices[0])
            if len(choices) == 1
            else next((sample[e] for e in choices if e in sample), None)
            for choices in endings
        ]
        label = rules.label_in(sample[rules.label]) if rules.label in sample else None
        if rules.folders:
            label = rules.folder_of(normalised(sample["__key__"]))[1]
        return payloads, -1 if label is None else label

    return parse_loose if rules.loose else parse


def _recordio(rules, fields, path):
    if path in rules.raw:
        return lambda data: ([data for _ in fields], -1)
    labelled = bool(rules.schema.label) if rules.schema else rules.label == recordio.INTEGER

    def parse(data):
        values = recordio.values_in(rules, data)
        payloads = [stored_form(f, values[f.name]) if f.name in values else None for f in fields]
        return payloads, values.get(LABEL, -1) if labelled else -1

    return parse


def _taker(rules, form):
    """Takes a value from protobuf's SequenceExample, as which an Example parses too."""
    name, listed = form.feature, f"{form.kind}_list"
    first = rules.by_feature[form.how in (STEPS, RAGGED), name][""] == form

    def take_list(message):
        if (steps := message.feature_lists.feature_list.get(name)) is None:
            return None
        if form.how == RAGGED:
            return steps.SerializeToString()
        rows = [getattr(step, listed).value[:] for step in steps.feature]
        return np.array(rows, DTYPES[form.kind]).reshape(form.shape)

    def take(message):
        if (feature := message.context.feature.get(name)) is None:
            return None
        if not (values := getattr(feature, listed).value):
            other = feature.WhichOneof("kind")
            if form.how == ONE or not first or (other and getattr(feature, other).value):
                return None
        if form.how == ONE:
            return values[0]
        if form.kind == BYTES:
            return feature.bytes_list.SerializeToString()
        return np.array(values[:], DTYPES[form.kind]).reshape(form.shape)

    return take_list if form.how in (STEPS, RAGGED) else take


def _tfrecord(rules, fields, path):
    if path in rules.raw:
        return lambda data: ([bytes(data) for _ in fields], -1)
    from tfrecord import example_pb2

    forms = {form[0]: FeatureMapping(*form) for form in rules.forms}
    takers = [(field, _taker(rules, forms[field.name])) for field in fields]
    label, numbers = forms.get(LABEL), rules.numbers
    if label and (label.how != ONE or not (label.kind == INT or numbers)):
        label = None
    take_label = _taker(rules, label) if label else lambda _: None

    def parse(data):
        message = example_pb2.SequenceExample.FromString(data)
        payloads = [
            None if (v := take(message)) is None else stored_form(f, v) for f, take in takers
        ]
        value = take_label(message)
        return payloads, -1 if value is None else numbers[value] if numbers else value

    return parse
