"""What TensorFlow Datasets writes beside its shards: shapes, class names and splits."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from feedrate import limits
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.kinds.shards.shard_set import ShardSet

_MARKERS = ("features.json", "dataset_info.json")
_SHARD = re.compile(r"[^-]+-(.+)\.tfrecord-\d+-of-\d+")


@dataclass
class TfdsInfo:
    folder: Path | None = None
    labels: list[str] = field(default_factory=list)  # the features that are a ClassLabel
    shapes: dict[str, list[int]] = field(default_factory=dict)


def _inner(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _leaves(feature: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Older versions keep a feature's description under "content"."""
    inside = _inner(feature, "featuresDict", "features") or _inner(feature, "content", "features")
    if not inside and "FeaturesDict" in str(_inner(feature, "type")):
        inside = _inner(feature, "content")
    if not isinstance(inside, dict) or depth > limits.NESTING:
        yield name, feature
        return
    for key, value in inside.items():
        yield from _leaves(value, f"{name}/{key}" if name else key, depth + 1)


def _used(shards: ShardSet, path: Path) -> Path:
    shards.reading.watch(path)
    shards.others = [other for other in shards.others if shards.root / other.name != path]
    return path


def read_info(shards: ShardSet) -> TfdsInfo:
    """Also gives the files their splits, whose names are the author's choice."""
    parents = sorted({(shards.root / file.path).parent for file in shards.files})
    folders = [folder for folder in parents if any((folder / name).is_file() for name in _MARKERS)]
    if len(folders) > 1:
        names = some([str(folder.relative_to(shards.root)) for folder in folders], 3)
        raise FeedrateError(
            f"source {quoted(shards.reading.path)} holds several TFDS datasets or versions: "
            f"{names}. Give the folder of one."
        )
    found = TfdsInfo(next(iter(folders), None))
    if not found.folder:
        return found
    if shards.reading.options.get("splits") is None:
        for file in shards.files:
            if match := _SHARD.fullmatch(Path(file.path).name):
                file.split = match[1]
    if (path := found.folder / _MARKERS[0]).is_file():
        for name, feature in _leaves(limits.load_json(_used(shards, path))):
            kind = _inner(feature, "pythonClassName") or _inner(feature, "type")
            if str(kind).endswith("ClassLabel"):
                found.labels.append(name)
            sizes = _inner(feature, "tensor", "shape", "dimensions")
            sizes = sizes or _inner(feature, "content", "shape")
            if isinstance(sizes, list) and all(re.fullmatch(r"[0-9]{1,9}", str(n)) for n in sizes):
                found.shapes[name] = [*map(int, sizes)]
    return found


def class_names(shards: ShardSet, tfds_info: TfdsInfo, feature: str) -> tuple[str, ...]:
    if not tfds_info.folder:
        return ()
    for joint in "-.":
        path = tfds_info.folder / f"{feature.replace('/', joint)}.labels.txt"
        if "\0" not in feature and len(path.name.encode()) < 256 and path.is_file():
            lines = _used(shards, path).read_text("utf-8-sig", "replace").split("\n")
            return tuple(filter(None, map(str.strip, lines)))
    return ()
