"""What the scan found, as facts for the report and as lines for the terminal."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedrate import console
from feedrate.console import counted
from feedrate.errors import quoted, some
from feedrate.pipeline.outdir import SKIPPED
from feedrate.records.fields import CLIPS, IMAGE_MEDIA, Field, Schema
from feedrate.records.table import Table
from feedrate.records.windows import View, window_starts
from feedrate.workloads.subjects import PICTURES, role_of, subject_of

_FIELDS_SHOWN = 12
_PLACES = re.compile(r"box|mask|keypoint|landmark|polygon|\bseg|\b[xy]_?(min|max)\b", re.IGNORECASE)


def _in_words(field: Field) -> str:
    what = "/".join(field.media) if field.kind == "bytes" else field.kind
    if field.shape is not None:
        what = f"{field.dtype}{list(field.shape)}"
    return what + ", not in all" * field.optional


def facts(table: Table, spooled: bool) -> dict[str, Any]:
    schema = table.schema
    return {
        "noun": "frame" if schema.content == CLIPS else "sample" if spooled else "image",
        "subject": subject_of(schema, schema.payloads)[0],
        "table": table.id,
        "records": len(table),
        "bytes": table.bytes,
        "splits": {split.name: split.stop - split.start for split in table.splits},
        "classes": [*filter(None, schema.classes)],
        "media": schema.payloads[0].media if schema.payloads else (),
        "fields": {field.name: _in_words(field) for field in schema.fields},
    }


def windows(table: Table, view: View) -> dict[str, Any]:
    """How a view cuts clips into samples. Empty for any other data."""
    if table.schema.content != CLIPS:
        return {}
    chosen = view.choose([field.name for field in table.schema.fields])
    fields = [field for field in table.schema.payloads if field.name in chosen]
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


def lines(found: dict[str, Any], table: Table, view: View) -> Iterator[str]:
    if found.get("found"):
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
        more = f" and {len(each) - _FIELDS_SHOWN} more" * (len(each) > _FIELDS_SHOWN)
        yield f"fields {', '.join(each[:_FIELDS_SHOWN])}{more}"
    yield from windows(table, view).get("lines", ())
    if found["bad"]:
        name, reason = found["examples"][0]
        what = counted(found["bad"], "bad file" if found["noun"] == "image" else "bad sample")
        yield f"warning: {what} skipped, such as {quoted(name)} ({reason})"
    if others := found["bad"] + found["ignored"] + found["left_out"]:
        yield f"{SKIPPED} lists the {counted(others, 'entry', 'entries')} not in the table"
    yield from found["notes"]


def _roles(schema: Schema) -> Iterator[str]:
    roles = {field.name: role_of(field) for field in schema.payloads}
    each = (f"{quoted(name)} as {role}" for name, role in roles.items() if role)
    if any(roles.values()):
        yield f"By their names, the train workload treats {', '.join(each)}."
    if rest := [name for name, role in roles.items() if not role]:
        yield f"It passes {some(rest)} on as stored, without the flips."


def workload_notes(schema: Schema) -> list[str]:
    """On fields that are tied to an image's pixels, and may not move with them."""
    subject, decoded = subject_of(schema, schema.payloads)
    if subject == CLIPS:
        return [*_roles(schema)]
    others = (field for field in schema.fields if field not in decoded)
    names = [f.name for f in others if _PLACES.search(f.name) or {*f.media} & {*IMAGE_MEDIA}]
    if subject != PICTURES or not names:
        return []
    return [
        f"The train workload crops and flips the image, but passes {some(names, 3)} on as stored. "
        "To move them too, give a train_function."
    ]
