"""Fields that describe a picture's geometry, and would be wrong beside its crop or flip.

The recipe `crop` moves only COCO's boxes and the pixels of clips, and a transform also the field
`mask`. The others are left out of a user's batches, unless `modalities` names them.
"""

import re
from dataclasses import replace

from feedrate.errors import some
from feedrate.records.fields import CLIPS, DETECTION, IMAGE_MEDIA, Field, Schema
from feedrate.records.roles import BOXES, PICTURES, VIDEO, role_of, subject_of
from feedrate.records.windows import ReadOptions
from feedrate.workloads.transforms.fields import moved_by_transform, transform_of


def _any_word(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({words})(?![a-z])")


_COORDINATES = _any_word(
    r"(b|bounding)?box(es)?|(key|land)(points?|marks?)|joints|polygons?|poses?|intrinsics"
    r"|[xy][_-]?(min|max)s?"
)
_MAPS = _any_word("(?<!attention.)masks?|seg|segmentations?|depths?|disparity|flows?|normals")


def _has_geometry(field: Field) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", field.name).lower()
    may_be_map = field.payload and (field.shape is None or len(field.shape) > 1)
    return bool(
        {*field.media} & {*IMAGE_MEDIA}
        or _COORDINATES.search(name)
        or (may_be_map and _MAPS.search(name))
    )


def unmoved(
    schema: Schema, options: ReadOptions, workload: str, by_library: bool = False
) -> list[str]:
    """The names of the fields that a workload would not move with the picture."""
    subject, moved = subject_of(schema, schema.payloads)
    per_object = moved[1:] if subject == DETECTION else ()
    if transform_of(schema, options, workload) is not None:
        moved = (*moved_by_transform(schema, options, workload, by_library),)
    elif subject == CLIPS and workload == "train":  # `eval` neither crops nor flips a clip
        moved = (*filter(role_of, moved),)
    elif subject not in (PICTURES, DETECTION, VIDEO) or workload == "raw":
        return []
    return [
        field.name
        for field in schema.fields
        if field not in moved
        and (
            _has_geometry(field)
            or field in per_object
            or (subject == DETECTION and field.name == "annotations")
        )
    ]


def without_unmoved(schema: Schema, options: ReadOptions, workload: str) -> ReadOptions:
    left_out = [] if options.modalities else unmoved(schema, options, workload)
    kept = [field.name for field in schema.fields if field.name not in left_out]
    return replace(options, modalities=kept) if left_out else options


def unmoved_note(schema: Schema, options: ReadOptions, workload: str) -> str | None:
    """It says nothing of COCO's annotations while the batches hold them as boxes."""
    names = unmoved(schema, options, workload)
    if not names or (schema.content == DETECTION and BOXES not in names):
        return None
    return (
        f"Batches of {workload} leave out {some(names, 3)}, which would not follow the picture's "
        "crop or flip. A transform of torchvision's v2 moves boxes and a field named mask. Move "
        "others in a function of your own (train_function, or workload= in feedrate.Loader), or "
        "name the fields to read in the loader's modalities."
    )
