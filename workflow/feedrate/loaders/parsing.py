"""From what a format's library gives for a record to the fields that are read, and the label."""

from collections.abc import Callable, Sequence
from typing import Any

from feedrate.formats import EXISTING, existing, recordio, tar, tfrecord
from feedrate.formats.manifest import Manifest
from feedrate.records.fields import LABEL, Field

# For each field its stored bytes, None if it is absent, or for a clip a list of them. Then the
# label, or -1.
Sample = tuple[Sequence[Any], int]
Parser = Callable[[Any], Sample]


def container(manifest: Manifest) -> str:
    """The format; for the user's own shards, the one that they are in."""
    return manifest.layout.get("container", manifest.format)


def _members(manifest: Manifest, fields: Sequence[Field]) -> Parser:
    schema = manifest.schema
    # An array of fixed shape follows a .npy header.
    wanted = [(tar.suffixes(schema, field), field.fixed_size) for field in fields]
    label = tar.suffix(schema, schema.label) if schema.label else None

    def parse(sample: dict[str, bytes]) -> Sample:
        parts = []
        for endings, size in wanted:
            data = None
            for ending in endings:
                if ending in sample:
                    data = sample[ending]
            parts.append(data if data is None or size is None else data[len(data) - size :])
        return parts, int(sample.get(label, -1)) if label else -1

    return parse


def feature_names(manifest: Manifest, fields: Sequence[Field]) -> tuple[list[str], str | None]:
    """Those of the fields, and the label's."""
    schema = manifest.schema
    label = tfrecord.feature_name(schema, schema.label) if schema.label else None
    return [tfrecord.feature_name(schema, field) for field in fields], label


def _example(manifest: Manifest, fields: Sequence[Field]) -> Parser:
    from tfrecord import example_pb2

    names, label = feature_names(manifest, fields)

    def parse(data: bytes) -> Sample:
        features = example_pb2.Example.FromString(data).features.feature
        parts = [features[n].bytes_list.value[0] if n in features else None for n in names]
        return parts, features[label].int64_list.value[0] if label else -1

    return parse


def _record(manifest: Manifest, fields: Sequence[Field]) -> Parser:
    schema, packed, names = manifest.schema, manifest.layout["packed"], [f.name for f in fields]

    def parse(data: bytes) -> Sample:
        record = recordio.unpack(schema, packed, data)
        return [*map(record.get, names)], record.get(LABEL, -1) if schema.label else -1

    return parse


def parser(manifest: Manifest, fields: Sequence[Field]) -> Parser:
    """It takes a tar sample's members by their endings, or else a record's bytes."""
    if manifest.format == EXISTING:
        return existing.parser(manifest, fields)
    return {"tar": _members, "tfrecord": _example, "recordio": _record}[manifest.format](
        manifest, fields
    )
