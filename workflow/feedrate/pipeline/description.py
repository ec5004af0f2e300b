"""What the scan found and what the workloads make of it, for the report and the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedrate import console
from feedrate.adapters.access import request_size
from feedrate.bench.plan import BenchOptions
from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline.outdir import SKIPPED
from feedrate.records.fields import CLIPS, DETECTION, Field, Schema
from feedrate.records.roles import (
    PICTURES,
    TIMED_FOR_DETECTION,
    is_speech,
    require_rgb,
    role_of,
    subject_of,
)
from feedrate.records.table import Table
from feedrate.records.windows import ReadOptions, window_starts
from feedrate.workloads.geometry import unmoved_note
from feedrate.workloads.recipes import common_fields, workload_for
from feedrate.workloads.transforms.fields import transform_of

_FIELDS_SHOWN = 12


def describe_field(field: Field) -> str:
    what = "/".join(field.media) if field.kind == "bytes" else field.kind
    if field.shape is not None:
        what = f"{field.dtype}{list(field.shape)}"
    return f"{what}, not in all" if field.optional else what


def facts(table: Table, is_plain_folder: bool) -> dict[str, Any]:
    schema = table.schema
    return {
        "noun": "frame" if schema.content == CLIPS else "image" if is_plain_folder else "sample",
        "subject": subject_of(schema, schema.payloads)[0],
        "speech": is_speech(schema),
        "table": table.id,
        "records": len(table),
        "bytes": table.bytes,
        "splits": {split.name: split.stop - split.start for split in table.splits},
        "classes": [*filter(None, schema.classes)],
        "media": schema.payloads[0].media if schema.payloads else (),
        "fields": {field.name: describe_field(field) for field in schema.fields},
    }


def source_scale(scanned: Mapping[str, Any]) -> float:
    """The source's records for each that `limit` has left in the table."""
    return 1 + scanned["left_out"] / scanned["records"]


def _chosen_payloads(schema: Schema, view: ReadOptions) -> list[Field]:
    chosen = view.choose([field.name for field in schema.fields])
    return [field for field in schema.payloads if field.name in chosen]


def windows(table: Table, view: ReadOptions) -> dict[str, Any]:
    """How a view cuts clips into samples. Empty for any other data."""
    if table.schema.content != CLIPS:
        return {}
    fields = _chosen_payloads(table.schema, view)
    groups = np.fromiter(table.column("group"), np.int64, len(table))
    complete = np.ones(len(table), bool)
    for field in fields:
        complete &= [size is not None for size in table.column(f"{field.key}.size")]
    starts, used = window_starts(groups, complete, view.frames), np.zeros(len(table), bool)
    for frame in range(view.frames):
        used[starts + frame] = True
    read = sum(table.field_bytes[field.name] for field in fields)
    lines = [
        f"{counted(len(starts), 'window')} of {counted(view.frames, 'frame')}, from "
        f"{counted(len(np.unique(groups[starts])), 'video')}. "
        f"In no window: {counted(int((~complete).sum()), 'frame')} without every modality, and "
        f"{int((complete & ~used).sum()):,} in runs that are too short."
    ]
    if read < table.bytes:
        lines.append(
            f"Reading only {', '.join(field.name for field in fields)} takes {console.size(read)} "
            f"of {console.size(table.bytes)}, and saves {1 - read / table.bytes:.0%} where a "
            "loader can pass the rest over."
        )
    splits = {s.name: int(((starts >= s.start) & (starts < s.stop)).sum()) for s in table.splits}
    return {"frames": view.frames, "lines": lines, "partial": read < table.bytes, "splits": splits}


def _built_in_workloads(options: BenchOptions) -> list[str]:
    """Those that decode by our recipes. A function of the user's decodes all that they want."""
    return [name for name in options.workloads if name != "raw" and not options.function(name)]


def undecoded(schema: Schema, options: BenchOptions) -> dict[str, list[str]]:
    """By workload, the fields that it delivers as stored bytes."""
    fields = _chosen_payloads(schema, ReadOptions(**options.view))
    if schema.content == DETECTION:
        fields = [field for field in schema.payloads if field.name in TIMED_FOR_DETECTION]
    subject, decodable = subject_of(schema, fields)
    decoded = [*filter(role_of, fields)] if subject == CLIPS else decodable
    names = [field.name for field in fields if field.kind == "bytes" and field not in decoded]
    found, view = dict.fromkeys(_built_in_workloads(options), names), ReadOptions(**options.view)
    for name in (name for name in found if transform_of(schema, view, name) is not None):
        passed_on = workload_for(schema, common_fields(schema, view, name, False), name).passed_on
        found[name] = [field.name for field in passed_on if field.kind == "bytes"]
    return found


def check_decodable(schema: Schema, options: BenchOptions) -> None:
    """Stops before any trial, if there are no pictures for `size`, or they would lose content."""
    subject, decoded = subject_of(schema, _chosen_payloads(schema, ReadOptions(**options.view)))
    check_size(options.view, subject)
    epochs = any(request_size(access) is None for access in options.access)
    if epochs and _built_in_workloads(options):
        require_rgb(decoded)


def check_size(view: Mapping[str, Any], subject: str) -> None:
    """`subject` is what `train` and `eval` decode."""
    if "size" in view and "transform" not in view and subject not in (PICTURES, DETECTION):
        raise FeedrateError(
            f"config key size: this source has no pictures that train and eval would resize to "
            f"{view['size']}. Set size=none."
        )


def lines(found: dict[str, Any], table: Table, view: ReadOptions) -> Iterator[str]:
    if found["found"]:
        yield f"found {found['found']}"
    line = f"{counted(len(table), found['noun'])}, {console.size(table.bytes)}, "
    if found["classes"]:
        line += counted(len(found["classes"]), "class", "classes")
    else:
        line += "numeric labels" if "label" in found["fields"] else "no labels"
    if len(splits := found["splits"]) > 1:
        line += "; splits " + ", ".join(f"{quoted(name)} ({n:,})" for name, n in splits.items())
    yield line
    if found["noun"] != "image":
        each = [f"{quoted(name)} ({what})" for name, what in found["fields"].items()]
        more = f" and {len(each) - _FIELDS_SHOWN} more" if len(each) > _FIELDS_SHOWN else ""
        yield f"fields {', '.join(each[:_FIELDS_SHOWN])}{more}"
    yield from windows(table, view).get("lines", ())
    if found["bad"]:
        name, reason = found["examples"][0]
        what = counted(found["bad"], "bad file" if found["noun"] == "image" else "bad sample")
        yield f"warning: {what} skipped, such as {quoted(name)} ({reason})"
    if others := found["bad"] + found["ignored"] + found["left_out"]:
        yield f"{SKIPPED} lists the {counted(others, 'entry', 'entries')} not in the table"
    yield from found["notes"]


def workload_notes(schema: Schema) -> Iterator[str]:
    """On fields that are tied to a picture's pixels."""
    roles = {field.name: role_of(field) for field in schema.payloads if schema.content == CLIPS}
    if each := [f"{quoted(name)} as {role}" for name, role in roles.items() if role]:
        yield f"By their names, the train workload treats {', '.join(each)}."
    if note := unmoved_note(schema, ReadOptions(), "train"):
        yield note
