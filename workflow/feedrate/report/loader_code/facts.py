"""What the templates need to know of a cell. It comes from the manifest, and not from the data."""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import Any

from feedrate import limits
from feedrate.bench.cells import measured_split
from feedrate.formats import BASELINE, EXISTING, MEMMAP, tar, tfrecord
from feedrate.formats.coco_index import coco_name
from feedrate.formats.existing import shard_path
from feedrate.formats.foreign.tfrecord import Form, Rules
from feedrate.formats.manifest import Manifest
from feedrate.formats.side_files import BESIDE
from feedrate.formats.tiledb.layout import flag, is_dense
from feedrate.formats.zarr.layout import COLUMN_ROWS
from feedrate.loaders import CPU, OURS, plugin_of
from feedrate.loaders.access import SHUFFLED, request_size
from feedrate.loaders.contract import (
    BUFFER,
    EACH_EPOCH,
    HARDWARE_LOAD,
    NATIVE,
    READER,
    REQUESTS,
    SMOOTH_CHROMA,
)
from feedrate.loaders.parsing import container
from feedrate.plugins import registry
from feedrate.records.fields import CLIPS, DETECTION, Field, Schema
from feedrate.records.spans import npy_header
from feedrate.records.windows import View
from feedrate.report.loader_code.literals import literal
from feedrate.workloads import crops
from feedrate.workloads.subjects import (
    NOTHING,
    PICTURES,
    TIMED_FOR_DETECTION,
    role_of,
    subject_of,
)

Facts = dict[str, Any]
_CONSTANTS = ("workers", "threads", "prefetch", REQUESTS, BUFFER, "mmap", "read_ahead")
_ENDINGS = {"tar": "tar", "tfrecord": "tfrecord", "recordio": "rec"}


@dataclass(frozen=True)
class Recipe:
    row: dict[str, Any]  # of the summary
    manifest: Manifest
    seed: int
    view: dict[str, Any]  # the options of `View` that the user has set
    function: str | None = None


def _value_of(parsed: list[Field], field: Field) -> str:
    """The code of a function from a field's stored bytes to its value."""
    if field.kind == "bytes":
        return "bytes"
    if field.shape is None:
        return "np.asarray" if field in parsed else "from_npy"
    return f"partial(from_bytes, {literal(field.stored_dtype.str)}, {literal(field.shape)})"


def _work(schema: Schema, view: View, workload: str, function: str | None) -> Facts:
    """The fields that the benchmark read, and what it did to each."""
    if schema.content == DETECTION and not function:
        timed = [f.name for f in schema.fields if f.name in TIMED_FOR_DETECTION or not f.payload]
        view = replace(view, modalities=timed)
    chosen = view.choose([field.name for field in schema.fields])
    fields = [field for field in schema.payloads if field.name in chosen]
    scalars = [f for f in schema.scalars if f.name in chosen and f is not schema.label]
    subject, own = subject_of(schema, fields)
    frames, decoded = view.frames * (subject == CLIPS), [*own]
    if frames:  # a clip has only frames with every field
        decoded = [*filter(role_of, fields)]
    if workload == "raw" or subject == NOTHING:
        decoded = []
    step = {DETECTION: PICTURES}.get(subject, subject) if decoded else ""
    told = {"name": "name"} | {f.name: f.key for f in (*scalars, *filter(None, [schema.label]))}
    columns = told.values() if function else [field.key for field in scalars]
    turned = [field.name for field in decoded[: {PICTURES: 1, CLIPS: None}.get(step, 0)]]
    roles = {field.name: role_of(field) for field in decoded}
    passed = [field for field in fields if field not in decoded]
    return {
        "fields": fields,
        "scalars": scalars,
        "labelled": bool(schema.label),
        "table_columns": [*columns, *["group"] * bool(frames)],
        "told": told,
        "step": step,
        "decoded": decoded,
        "passed": passed,
        "undecoded": passed + decoded[1:] * (step == PICTURES),
        "turned": turned + [f"{name}/mask" for name in turned if frames and roles[name] == "flow"],
        "frames": frames,
        "roles": roles,
        "arrays": {f.name: (f.stored_dtype.str, f.shape) for f in decoded if f.shape is not None},
        "jitter": view.jitter,
        "rate": view.sample_rate,
        "length": max(1, round(view.seconds * view.sample_rate)),
        "crops": crops,
        "widest": str(Fraction(crops.ASPECT[1]).limit_denominator(100)).replace("/", " / "),
        "most_pixels": limits.PIXELS,
    }


def _in_tar(manifest: Manifest, fields: list[Field]) -> Facts:
    if manifest.format != EXISTING:
        endings = [tar.suffixes(manifest.schema, field) for field in fields]
        return {"endings": endings, "dali_endings": [*map(";".join, endings)], "loose": False}
    rules = manifest.layout["rules"]
    return {
        "endings": [[e for e, name in rules["fields"].items() if name == f.name] for f in fields],
        "dali_endings": [manifest.layout["dali_ext"][field.name] for field in fields],
        "loose": rules["loose"],
    }


def _in_tfrecord(manifest: Manifest, fields: list[Field], bare: bool) -> Facts:
    if manifest.format != EXISTING or bare:
        return {"features": [tfrecord.feature_name(manifest.schema, field) for field in fields]}
    rules = Rules(**manifest.layout["rules"])
    by_field = {form[0]: Form(*form) for form in rules.forms}
    takes_empty = [kinds[""] for kinds in rules.by_feature.values()]
    forms = [by_field[field.name] for field in fields]
    return {
        "features": [form.feature for form in forms],
        "forms": [(*form[1:4], tuple(form.shape), form in takes_empty) for form in forms],
    }


def _in_recordio(manifest: Manifest, fields: list[Field]) -> Facts:
    schema = manifest.schema if manifest.layout.get("packed") else None
    if theirs := manifest.layout.get("rules", {}).get("packed"):
        schema = Schema.from_json(theirs)
    names = [field.name for field in schema.fields] if schema else []
    return {"packed": names, "places": [names.index(f.name) for f in fields if names]}


def _layout(manifest: Manifest, fields: list[Field]) -> Facts:
    """Where the fields are in a record."""
    layout, name = manifest.layout, container(manifest)
    raw = layout.get("rules", {}).get("raw")  # files whose records are bare payloads
    bare = bool(raw) and str(shard_path(manifest, manifest.shards[0])) in raw
    found: Facts = {"bare": bare, "beside": [f for f in fields if f.name in layout.get(BESIDE, ())]}
    if name == "tar":
        return found | _in_tar(manifest, fields)
    if name == "tfrecord":
        return found | _in_tfrecord(manifest, fields, bare)
    if name == "recordio":
        return found | _in_recordio(manifest, fields)
    if name == "tiledb":
        blobs = [field.key for field in fields if not is_dense(layout, field)]
        return found | {"attributes": blobs + [flag(field) for field in fields if field.optional]}
    return found | {"zipped": layout.get("store") == "zip", "column_rows": COLUMN_ROWS}


def _reading(manifest: Manifest, settings: dict[str, Any], fields: list[Field]) -> Facts:
    name, existing = container(manifest), manifest.format == EXISTING
    reader = "wids" if settings.get("library") == "wids" else name
    by_number = (BASELINE, MEMMAP, "wids", *["recordio"] * (not manifest.remote and not existing))
    # Only DALI's own readers have these settings. In a tar file, a member tells a sample's number.
    marker = next((field for field in fields if not field.optional), None)
    native = "mmap" in settings or settings.get(READER) == NATIVE
    native = native and (name != "tar" or marker is not None)
    stored = {file.name for file in manifest.files}
    coco = (
        native
        and all(coco_name(split) in stored for split in manifest.splits)
        and tuple(field.name for field in fields) == TIMED_FOR_DETECTION
        and not (manifest.remote or manifest.schema.label)
    )
    native = native and (coco or not any(f.name in manifest.layout.get(BESIDE, ()) for f in fields))
    theirs = existing and name != "tar" and not manifest.layout["rules"].get("packed")
    parsed = [f for f in fields if f.kind == "array" and native and (coco or theirs)]
    ending = _ENDINGS.get(manifest.format, "")
    return {
        "container": name,
        "existing": existing,
        "remote": manifest.remote,
        "compressed": manifest.compressed,
        "layout": manifest.layout,
        "ending": ending and ending + ".gz" * manifest.compressed,
        "reader": reader,
        "streams": reader not in by_number,
        "native": native,
        "coco": coco,
        "marker": marker,
        "parsed": parsed,
        "value_of": partial(_value_of, parsed),
        "npy_start": lambda field: len(npy_header(field.stored_dtype, field.shape)),
    }


def facts_of(recipe: Recipe) -> Facts:
    row, manifest = recipe.row, recipe.manifest
    if manifest.plugged:
        registry.plugin(manifest.format)  # or say that it is gone
    settings, on_demand = row["settings"], request_size(row["access"]) is not None
    function = recipe.function if row["workload"] == "train" else None
    facts = {key: row[key] for key in ("cell", "loader", "workload", "batch_size")} | {
        "path": str(manifest.folder),
        "split": measured_split(manifest.splits),
        "seed": recipe.seed,
        "function": function,
        "shuffled": row["access"] == SHUFFLED,
        "on_demand": on_demand,
        "cuda": row["device"] != CPU,
        "plugin": plugin_of(manifest.format, row["loader"]),
        "ours": row["loader"] == OURS or on_demand,
    }
    given = {"batch_size": row["batch_size"], "seed": recipe.seed}
    if facts["plugin"]:
        rest = {"settings": settings, "view": recipe.view, "function": function}
        return facts | {"ours": True, "arguments": given | {k: v for k, v in rest.items() if v}}
    if facts["ours"]:
        return facts | {"arguments": given | recipe.view | settings}
    work = _work(manifest.schema, View(**recipe.view), row["workload"], function)
    settings = {"prefetch": 2, REQUESTS: 1} | settings  # a cell leaves out those that are idle
    how = {
        "tuned": {key: settings[key] for key in _CONSTANTS if key in settings},
        "mixed": {key: settings[key] for key in (HARDWARE_LOAD, SMOOTH_CHROMA) if key in settings},
        "scaled": settings.get("scaled_decoding", False),
        "each_epoch": settings.get(EACH_EPOCH, False),
        # Where shared memory was short, the trial has said so, and sent its batches through pipes.
        "shared": row["loader"] == "torch" and "/dev/shm" not in (row["reason"] or ""),
    }
    fields = work["fields"]
    return facts | work | how | _reading(manifest, settings, fields) | _layout(manifest, fields)
