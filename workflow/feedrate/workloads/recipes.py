"""What `raw`, `train` and `eval` mean for a dataset. Only here do roles follow from names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from feedrate.records.fields import CLIPS, DETECTION, Field, Schema
from feedrate.records.roles import (
    BOXES,
    NOTHING,
    OWN_DECODING,
    PICTURES,
    SOUND,
    TIMED_FOR_DETECTION,
    VIDEO,
    is_speech,
    role_of,
    subject_of,
)
from feedrate.records.windows import VIDEO_FRAMES, ReadOptions, as_sampled
from feedrate.workloads.geometry import unmoved, without_unmoved
from feedrate.workloads.ops import (
    CentreCrop,
    Clip,
    ColourJitter,
    Cut,
    Flip,
    Op,
    Pad,
    RandomResizedCrop,
    Resample,
)
from feedrate.workloads.spec import (
    ARGUMENT_ROLE,
    AUDIO_ROLE,
    BOXES_ROLE,
    FUNCTION_CONTENT,
    IMAGE_ROLE,
    MASK_ROLE,
    OBJECT_ROLE,
    TRANSFORM_CONTENT,
    VIDEO_ROLE,
    Input,
    Workload,
)
from feedrate.workloads.transforms.fields import chosen_payloads, moved_by_transform, transform_of
from feedrate.workloads.transforms.named import is_recipe


def input_of(field: Field, role: str = "") -> Input:
    return Input(
        name=field.name,
        key=field.key,
        kind=field.kind,
        role=role,
        media=field.media,
        dtype=field.stored_dtype.str,
        shape=field.shape,
        optional=field.optional,
    )


def _roles(schema: Schema, fields: Sequence[Field]) -> tuple[str, dict[Field, str]]:
    """The content, and the fields that are decoded."""
    subject, own = subject_of(schema, fields)
    if subject == CLIPS:
        roles = {field: role for field in own if (role := role_of(field))}
        return CLIPS if roles else NOTHING, roles
    if subject in (PICTURES, DETECTION):
        objects = {f: BOXES_ROLE if f.name == BOXES else OBJECT_ROLE for f in own[1:]}
        return PICTURES, {own[0]: IMAGE_ROLE} | objects
    return subject, dict.fromkeys(own, VIDEO_ROLE if subject == VIDEO else AUDIO_ROLE)


def _ops(schema: Schema, content: str, train: bool, options: ReadOptions) -> tuple[Op, ...]:
    if content == PICTURES:
        return (RandomResizedCrop(options.size), Flip()) if train else (CentreCrop(options.size),)
    if content == VIDEO:
        clip = Clip(options.seq_len or VIDEO_FRAMES, options.stride or 1, at_random=train)
        return clip, *_ops(schema, PICTURES, train, options)
    if content == SOUND:
        if options.seconds is None and is_speech(schema):
            return Resample(options.sample_rate), Pad()
        length = max(1, round((options.seconds or 1) * options.sample_rate))
        return Resample(options.sample_rate), Cut(length, at_random=train)
    if content != CLIPS or not train:
        return ()
    if options.jitter == "none":
        return (Flip(vertical=True),)
    return ColourJitter(per_frame=options.jitter == "frame"), Flip(vertical=True)


def workload_for(
    schema: Schema,
    options: ReadOptions,
    name: str,
    function: str | Callable[..., Any] | None = None,
    scaled_decoding: bool = False,
) -> Workload:
    schema = as_sampled(schema, options)
    fields = chosen_payloads(schema, options)
    transform = None if function else transform_of(schema, options, name)
    if name == "raw":
        content, roles, function = NOTHING, dict[Field, str](), None
    elif function:
        content, roles = FUNCTION_CONTENT, dict.fromkeys(fields, ARGUMENT_ROLE)
    elif transform is not None:
        content, roles = TRANSFORM_CONTENT, moved_by_transform(schema, options, name)
    else:
        content, roles = _roles(schema, fields)
    coloured = (field for field, role in roles.items() if role not in (ARGUMENT_ROLE, MASK_ROLE))
    no_rgb = next((field.no_rgb for field in coloured if field.no_rgb), "")
    return Workload(
        name=name,
        content=content,
        inputs=tuple(input_of(field, roles.get(field, "")) for field in fields),
        ops=_ops(schema, content, name == "train", options),
        frames=options.frames if schema.content == CLIPS else 0,
        function=function or None,
        transform=transform,
        size=options.size if is_recipe(transform) else 0,
        scaled_decoding=scaled_decoding and content in (PICTURES, TRANSFORM_CONTENT),
        refusal=no_rgb and f"{no_rgb}. {OWN_DECODING}",
    )


def takes_size(schema: Schema, options: ReadOptions, name: str, custom: bool) -> bool:
    if custom or name == "raw":
        return False
    schema = as_sampled(schema, options)
    if (transform := transform_of(schema, options, name)) is not None:
        return is_recipe(transform)
    return _roles(schema, chosen_payloads(schema, options))[0] in (PICTURES, VIDEO)


def loader_arguments(
    schema: Schema, options: ReadOptions, name: str, custom: bool
) -> dict[str, Any]:
    """Of a run's options, those that are set and that a loader of this workload takes."""
    schema = as_sampled(schema, options)
    transform = None if custom else transform_of(schema, options, name)
    size = options.size if takes_size(schema, options, name, custom) else ReadOptions.size
    own = replace(options, size=size, transform=transform, eval_transform=None)
    return {key: value for key, value in vars(own).items() if value != getattr(ReadOptions, key)}


def common_fields(schema: Schema, options: ReadOptions, name: str, custom: bool) -> ReadOptions:
    """Narrows the options to the fields that every loader gives, and that are therefore timed."""
    if custom and name != "raw":
        return options
    schema = as_sampled(schema, options)
    if schema.content == DETECTION:
        kept = [f.name for f in schema.fields if f.name in TIMED_FOR_DETECTION or not f.payload]
        options = replace(options, modalities=kept)
    if transform_of(schema, options, name) is None:
        return without_unmoved(schema, options, name)
    left_out = unmoved(schema, options, name, by_library=True)
    chosen = options.choose([field.name for field in schema.fields])
    kept = [name for name in chosen if name not in left_out]
    return replace(options, modalities=kept) if left_out else options
