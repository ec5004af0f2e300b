"""The kinds of source, and the options that each takes."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from feedrate.errors import FeedrateError, unknown
from feedrate.records.windows import ReadOptions
from feedrate.sources.copies import is_zip

AUTO, FOLDER, PAIRED, PYTHON = "auto", "folder", "paired", "python"
FRAME_FOLDERS = "frames"
VIEW_OPTIONS = tuple(option.name for option in fields(ReadOptions))


class KindSpec(NamedTuple):
    module: str  # in `kinds`, with the function `read` that `reading` describes
    description: str
    options: str  # beside `transforms` and `val_fraction`


BY_NAMES = "names"  # as the option splits
_LABELS = ("folder", "none")
_SOUND, _FRAMES = " sample_rate seconds", " modalities num_seq seq_len jitter"
_CLIP = " seq_len stride"
_MEDIA = _SOUND + _CLIP
_COLUMNS = (
    " root path_column label labels_are_names split_column split_file multi_label label_separator"
    " header"
)
KINDS = {
    FOLDER: KindSpec("loose", "a folder of images", "files splits label label_pattern"),
    "audio": KindSpec("loose", "a folder of audio", "files splits label label_pattern" + _SOUND),
    "video": KindSpec("loose", "a folder of videos", "files splits label label_pattern" + _CLIP),
    FRAME_FOLDERS: KindSpec(
        "frame_folders", "videos as folders of frames", "files splits label label_pattern" + _CLIP
    ),
    PAIRED: KindSpec(
        "paired",
        "files that belong together",
        "files splits patterns lists classes label label_pattern" + _MEDIA,
    ),
    "table": KindSpec("table", "a list or table", "files splits" + _COLUMNS + _MEDIA),
    "coco": KindSpec("coco", "COCO annotations", "files splits root"),
    "clips": KindSpec("clips", "video clips", "files splits root" + _FRAMES),
    "arrays": KindSpec(
        "arrays",
        "arrays",
        "files splits fields label records fill_is_data stored_values dtype window stride",
    ),
    "tar": KindSpec("shards", "tar shards", "files splits label" + _MEDIA),
    "tfrecord": KindSpec("shards", "TFRecord shards", "files splits label" + _MEDIA),
    "recordio": KindSpec("shards", "RecordIO shards", "files splits" + _SOUND),
    "feedrate": KindSpec(
        "converted", "a dataset that feedrate wrote", _SOUND + _FRAMES + " window stride"
    ),
    "cassandra": KindSpec(
        "cassandra",
        "a table in Cassandra",
        "data_column label metadata split_column split_file" + _MEDIA,
    ),
    PYTHON: KindSpec("python", "a Python function", "function" + _MEDIA),
}


def check_options(kind: str, options: Mapping[str, Any]) -> None:
    taken = [*KINDS[kind].options.split(), "transforms", "val_fraction"]
    for name in options:
        if name not in taken:
            raise FeedrateError(
                f"the source is {KINDS[kind].description}, which takes no option {name}. It takes "
                f"{', '.join(taken)}. If it is of another kind, say so with the option kind."
            )
    is_for_videos = kind != "arrays" and isinstance(options.get("stride"), int)
    if "stride" in options and not ("window" in options or is_for_videos):
        raise FeedrateError("source option stride: give one number for videos, or also a window.")
    if options.get("splits") == BY_NAMES and kind != PAIRED:
        raise FeedrateError(f"splits: {BY_NAMES} needs the source option kind: {PAIRED}.")
    if (
        KINDS[kind].module in ("loose", "frame_folders", "paired")
        and options.get("label", "none") not in _LABELS
    ):
        raise FeedrateError(f"source option label: {unknown('value', options['label'], _LABELS)}")


def plain_kind(field: str) -> str:
    """The kind that reads nothing but the files of this field, in class folders."""
    return field if field in ("audio", "video") else FOLDER


def is_plain_folder(kind: str, options: Mapping[str, Any], path: object) -> bool:
    """Whether a walk alone lists the source, with no reader."""
    return kind == FOLDER and {*options} <= {"splits", "val_fraction"} and not is_zip(path)


def read_options(options: Mapping[str, Any]) -> ReadOptions:
    return ReadOptions(**{name: options[name] for name in VIEW_OPTIONS if name in options})
