"""What the scan found and what the workloads make of it, for the report and the terminal."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedrate import console
from feedrate.adapters.access import request_size
from feedrate.bench.cells import measured_split
from feedrate.bench.plan import BenchOptions
from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted
from feedrate.formats.info import DatasetInfo
from feedrate.pipeline.outdir import SKIPPED
from feedrate.records.fields import CLIPS, DETECTION, TILES, Field, Schema
from feedrate.records.roles import (
    PICTURES,
    TIMED_FOR_DETECTION,
    VIDEO,
    is_speech,
    require_rgb,
    role_of,
    subject_of,
)
from feedrate.records.table import Table
from feedrate.records.tiling import Tiling
from feedrate.records.window_grid import TOKENS, WindowGrid
from feedrate.records.windows import VIDEO_FRAMES, ReadOptions, as_sampled, window_starts
from feedrate.sources.kinds.arrays.tiles import run_of_rows
from feedrate.sources.questions import as_yaml
from feedrate.workloads.geometry import unmoved_note
from feedrate.workloads.ops import Clip
from feedrate.workloads.recipes import common_fields, workload_for
from feedrate.workloads.transforms.fields import transform_of

_FIELDS_SHOWN = 12
_NOUNS = {CLIPS: "frame", TILES: "tile"}


def describe_field(field: Field) -> str:
    what = "/".join(field.media) if field.kind == "bytes" else field.kind
    if field.shape is not None:
        what = f"{field.dtype}{list(field.shape)}"
    return f"{what}, not in all" if field.optional else what


def describe_arrays(tiling: Tiling) -> dict[str, str]:
    """Those of the first group."""
    return {
        own.name: f"{np.dtype(own.dtype).name}{[*own.shape]} along {', '.join(own.axes)}"
        for group in tiling[:1]
        for own in group.arrays
    }


def facts(table: Table, is_plain_folder: bool) -> dict[str, Any]:
    schema = table.schema
    return {
        "noun": _NOUNS.get(schema.content, "image" if is_plain_folder else "sample"),
        "subject": subject_of(schema, schema.payloads)[0],
        "speech": is_speech(schema),
        "table": table.id,
        "records": len(table),
        "bytes": table.bytes,
        "splits": {split.name: split.stop - split.start for split in table.splits},
        "classes": [*filter(None, schema.classes)],
        "media": schema.payloads[0].media if schema.payloads else (),
        "fields": describe_arrays(schema.tiling)
        or {f.name: describe_field(f) for f in schema.fields},
    }


def source_scale(scanned: Mapping[str, Any]) -> float:
    """The source's records for each that `limit` has left in the table."""
    return 1 + scanned["left_out"] / scanned["records"]


def _chosen_payloads(schema: Schema, view: ReadOptions) -> list[Field]:
    schema = as_sampled(schema, view)
    chosen = view.choose([field.name for field in schema.fields])
    return [field for field in schema.payloads if field.name in chosen]


def _grid(tiling: Tiling, view: ReadOptions, splits: dict[str, int]) -> WindowGrid:
    return WindowGrid(tiling, measured_split(splits), view.window, view.stride)


def chunks(info: DatasetInfo, view: ReadOptions) -> str:
    """A sentence on a copy's tiles, or nothing if it has none."""
    if not (tiling := info.schema.tiling) or not (grid := _grid(tiling, view, info.splits)).count:
        return ""
    main, codec = grid.groups[0].arrays[0], info.layout.get("compression", "uncompressed")
    if "source" in info.layout:
        if main.tile == run_of_rows(main.shape, np.dtype(main.dtype).itemsize):
            return ""  # the array may have no chunks, and these tiles are then only our own
        codec = (main.source and main.source.codec) or "as you stored them"
    read = grid.read_per_byte(grid.names, grid.shifts(0, 0))
    return (
        f"Its chunks are {[*main.tile]}, {codec}. A reader of whole chunks reads {read:,.1f} bytes "
        "for each that it uses."
    )


def _array_windows(table: Table, view: ReadOptions) -> dict[str, Any]:
    tiling = table.schema.tiling
    grids = {
        own.name: WindowGrid(tiling, own.name, view.window, view.stride) for own in table.splits
    }
    splits, grid = {name: own.count for name, own in grids.items()}, next(iter(grids.values()))
    line = (
        f"{counted(sum(splits.values()), 'window')} of {as_yaml(grid.lengths)}, at a stride of "
        f"{[*grid.steps.values()]}."
    )
    if small := sum(own.too_small for own in grids.values()):
        line += f" Too small for one: {counted(small, 'file')}."
    tokens = next((math.prod(shape) for name, _, shape in grid.delivered() if name == TOKENS), 0)
    return {"lines": [line], "splits": splits, "tokens": tokens}


def _short_videos(scanned: Mapping[str, Any], view: ReadOptions) -> dict[str, Any]:
    clip, lengths = Clip(view.seq_len or VIDEO_FRAMES, view.stride or 1), scanned["video_frames"]
    lines = [
        f"A clip of {counted(clip.length, 'frame')} from each video, at a stride of {clip.stride}."
    ]
    if short := sum(count for frames, count in lengths if frames < clip.span):
        lines.append(
            f"Padded with their last frame, as they have under {clip.span} frames: {short:,} of "
            f"{counted(sum(count for _, count in lengths), 'video')}."
        )
    return {"lines": lines}


def windows(table: Table, view: ReadOptions, scanned: Mapping[str, Any]) -> dict[str, Any]:
    """How a view cuts clips, videos or arrays into samples. Empty for any other data."""
    if table.schema.tiling:
        return _array_windows(table, view)
    if scanned["subject"] == VIDEO and scanned.get("video_frames"):
        return _short_videos(scanned, view)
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
    sampled = as_sampled(schema, view)
    for name in (name for name in found if transform_of(sampled, view, name) is not None):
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
    if "size" in view and "transform" not in view and subject not in (PICTURES, DETECTION, VIDEO):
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
    yield from windows(table, view, found).get("lines", ())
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
