"""Which transform a workload has, and which fields it moves."""

from collections.abc import Sequence
from typing import Any

from feedrate.errors import Unsupported
from feedrate.records.fields import CLIPS, DETECTION, IMAGE_MEDIA, Field, Schema
from feedrate.records.roles import BOXES, PICTURES, is_named_mask, subject_of
from feedrate.records.windows import ReadOptions
from feedrate.workloads.spec import BOXES_ROLE, CLASSES_ROLE, IMAGE_ROLE, MASK_ROLE, OBJECT_ROLE
from feedrate.workloads.transforms.given import each_view, takes_targets, transform_object
from feedrate.workloads.transforms.named import CROP, is_recipe

NO_EVAL_TRANSFORM = (
    "training goes through your transform, and nothing says how to match it in evaluation. "
    "Set eval_transform=module:attribute"
)
_OBJECT_ROLES = {BOXES: BOXES_ROLE, "classes": CLASSES_ROLE}


def transform_of(schema: Schema, options: ReadOptions, workload: str) -> Any:
    """None for `raw`, and for the recipe `crop`, where that has ops of its own."""
    given = options.transform
    if workload == "eval":
        if options.eval_transform is None and not (given is None or is_recipe(given)):
            raise Unsupported(NO_EVAL_TRANSFORM)
        given = given if options.eval_transform is None else options.eval_transform
    if workload == "raw":
        return None
    if given is not None and not (is_recipe(given) and given == CROP):
        return given
    # The ops of `crop` move no mask, and their centre crop would lose boxes.
    subject, own = subject_of(schema, fields := chosen_payloads(schema, options))
    has_mask = subject in (PICTURES, DETECTION) and any(_is_mask(f) for f in fields if f not in own)
    return CROP if has_mask or (workload == "eval" and subject == DETECTION) else None


def chosen_payloads(schema: Schema, options: ReadOptions) -> list[Field]:
    chosen = options.choose([field.name for field in schema.fields])
    return [field for field in schema.payloads if field.name in chosen]


def _is_pixels(field: Field) -> bool:
    shape = field.shape or ()
    has_channels = len(shape) == 3 and bool({shape[0], shape[2]} & {1, 3})
    return field.stored_dtype == "uint8" and (len(shape) == 2 or has_channels)


def _is_mask(field: Field) -> bool:
    is_file = field.kind == "bytes" and {*field.media} <= {*IMAGE_MEDIA}
    is_array = field.kind == "array" and (field.shape is None or len(field.shape) == 2)
    return is_named_mask(field.name) and not field.no_rgb and (is_file or is_array)


def transform_roles(schema: Schema, fields: Sequence[Field]) -> dict[Field, str]:
    """The picture, and then all that could move with it."""
    subject, own = subject_of(schema, [field for field in fields if not _is_mask(field)])
    if subject not in (PICTURES, DETECTION):
        arrays = (f for f in fields if f.kind == "array" and _is_pixels(f) and not _is_mask(f))
        own = tuple(sorted(arrays, key=lambda field: field.name != "image")[:1])
    if subject == CLIPS or not own:
        raise Unsupported(
            "a transform takes single pictures, as files or as arrays of uint8, and these fields "
            "have none. Use a function of your own: train_function, or workload= in feedrate.Loader"
        )
    masks = sorted(filter(_is_mask, fields), key=lambda field: field.name != "mask")
    objects = {field: _OBJECT_ROLES.get(field.name, OBJECT_ROLE) for field in own[1:]}
    return {own[0]: IMAGE_ROLE} | dict.fromkeys(masks[:1], MASK_ROLE) | objects


def moved_by_transform(
    schema: Schema, options: ReadOptions, workload: str, by_library: bool = False
) -> dict[Field, str]:
    """The fields and their roles. With `by_library`, only what the transform's own object moves.

    Our ops move masks and boxes for any library. In Python, only torchvision's v2 does.
    """
    roles = transform_roles(schema, chosen_payloads(schema, options))
    if len(roles) == 1:
        return roles
    from feedrate.workloads.transforms.translate import translate  # it imports torchvision

    given = transform_of(schema, options, workload)
    transform = transform_object(given, options.size, workload == "train")
    if not by_library and not any(translate(view).rest for view in each_view(transform)):
        return roles
    kept = {*roles.values()} - {OBJECT_ROLE} if takes_targets(transform) else {IMAGE_ROLE}
    return {field: role for field, role in roles.items() if role in kept}
