"""How a folder of images is laid out: class folders, split folders above them, or no labels."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.entries import Entry
from feedrate.storage import Location

SPLIT_NAMES = ("train", "val", "valid", "validation", "test")
SPLITS = {name: name for name in SPLIT_NAMES} | {"training": "train", "testing": "test"}
# As a split's only folder, one of these merely holds its images, as in Tiny ImageNet's val/images.
_HOLDERS = ("data", "image", "images", "img", "imgs", "unknown", "unlabeled", "unlabelled")
LOOSE_SPLIT = "unsplit"  # for images that lie beside the split folders
_LIST_EXTENSIONS = (".csv", ".json", ".jsonl", ".lst", ".parquet", ".tsv", ".txt")
NOT_AN_IMAGE = "not an image"
_LISTS_NAMED = 5


class Tops:
    """The top folders that hold images, and whether any of those lie in a sub-folder."""

    def __init__(self) -> None:
        self.nested: dict[str, bool] = {}

    def add(self, path: str) -> None:
        top, *rest = path.split("/")
        if rest:
            self.nested[top] = self.nested.get(top, False) or len(rest) > 1

    def are_splits(self, root: Location, stated: bool | None) -> bool:
        named = [top for top in self.nested if top.lower() in SPLITS]
        if stated is not None:
            return stated
        if len(named) != 1 or len(self.nested) == 1:
            return bool(named)
        # One "train" among other folders: a split if it has class folders, else the vehicle.
        if not self.nested[named[0]]:
            return False
        if len(self.nested) <= 3:
            return True
        raise FeedrateError(
            f"source {quoted(root)}: {quoted(named[0])} may be a split, or a class like "
            f"{some([top for top in self.nested if top not in named], 3)}. "
            "Say which with source={path: ..., splits: true} or splits: false."
        )


@dataclass
class Layout:
    """How the paths of a folder's images give split and label."""

    has_splits: bool = False
    holders: set[str] = field(default_factory=set)  # folders that are no class, with a "/"
    labels: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def split_of(self, path: str) -> str:
        top, inside, _ = path.partition("/")
        if not self.has_splits:
            return "train"
        if not inside:
            return LOOSE_SPLIT
        return SPLITS.get(top.lower(), top)

    def class_of(self, path: str) -> str | None:
        parts = path.split("/")[self.has_splits :]
        return parts[0] if len(parts) > 1 and not path.startswith((*self.holders,)) else None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"holders": sorted(self.holders)}

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Layout":
        return cls(value["has_splits"], set(value["holders"]), value["labels"], value["notes"])


@dataclass
class _Lists:
    """Files that may hold labels. There can be one for each image, so most are only counted."""

    first: list[str] = field(default_factory=list)
    more: int = 0

    def add(self, path: str) -> None:
        if len(self.first) < _LISTS_NAMED:
            self.first.append(path)
        else:
            self.more += 1

    def __str__(self) -> str:
        return some(self.first, _LISTS_NAMED) + (f" and {self.more} more" if self.more else "")


class Outline:
    """Builds a Layout from a walk in which every file that is no image has a reason to skip it."""

    def __init__(self) -> None:
        self._tops = Tops()
        # Only the first two folders of a path give split and label, so one image stands for all.
        self._images: dict[str, str] = {}
        self._folders: set[str] = set()
        self._top_lists, self._split_lists = _Lists(), _Lists()

    def add(self, entry: Entry) -> None:
        path = entry.path
        if entry.skip == NOT_AN_IMAGE:
            if path.count("/") <= 1 and _named_like_list(path):
                self._split_lists.add(path)
                if "/" not in path:
                    self._top_lists.add(path)
        elif entry.skip:
            if entry.bad and not path.endswith("/") and not os.path.splitext(path)[1]:
                self._folders.add(_first_folders(path + "/"))  # a dead link keeps a class's number
        elif path.endswith("/"):
            self._folders.add(_first_folders(path))
        elif (folders := _first_folders(path)) not in self._images:
            self._images[folders] = path
            self._tops.add(path)

    def layout(self, root: Location, splits: bool | None) -> Layout:
        layout, paths = Layout(self._tops.are_splits(root, splits)), self._images.values()
        by_split: defaultdict[str, set[str | None]] = defaultdict(set)
        for path in paths:
            by_split[path.partition("/")[0] + "/" if layout.has_splits else ""].add(
                layout.class_of(path)
            )
        for prefix, names in by_split.items():
            if len(names) == 1 and (only := next(iter(names)) or "").lower() in _HOLDERS:
                layout.holders.add(f"{prefix}{only}/")
        if any(layout.class_of(path) is not None for path in paths):
            # An empty class folder keeps its number, as in torchvision, so labels do not shift.
            kept = (
                f
                for f in self._folders
                if not layout.has_splits or f.split("/")[0] in self._tops.nested
            )
            classes = sorted(filter(None, {layout.class_of(folder) for folder in kept}))
            layout.labels = {name: number for number, name in enumerate(classes)}
        layout.notes = _notes(layout, self._tops, paths, guessed=splits is None)
        lists = self._split_lists if layout.has_splits else self._top_lists
        if lists.first:
            source = (
                "Labels come from the class folders" if layout.labels else "There are no labels"
            )
            layout.notes.append(f"{source}. Not read: {lists}. To use a list, give it as source.")
        return layout


def _first_folders(path: str) -> str:
    return "/".join([*path.split("/", 2)[:-1], ""])


def _named_like_list(path: str) -> bool:
    name = os.path.basename(path).lower()
    return name.endswith(_LIST_EXTENSIONS) and not name.startswith(("readme", "licen"))


def _notes(layout: Layout, tops: Tops, paths: Collection[str], guessed: bool) -> list[str]:
    """Every choice that the user might have made otherwise."""
    notes = []
    filled = set(map(layout.class_of, paths))
    named = [top for top in tops.nested if top.lower() in SPLITS]
    if guessed and named and not layout.has_splits:
        notes.append(f"Read as a class, not a split: {some(named)}.")
    others = [top for top in tops.nested if top not in named]
    if guessed and layout.has_splits and others:
        notes.append(f"Read as splits too, since they lie beside split folders: {some(others)}.")
    if layout.has_splits and any("/" not in path for path in paths):
        notes.append(f'Images beside the split folders are in the split "{LOOSE_SPLIT}".')
    if empty := [name for name in layout.labels if name not in filled]:
        notes.append(f"Class folders with no images keep their numbers: {some(empty)}.")
    if layout.holders:
        notes.append(
            f"Not read as a class, so its images have no label: {some(sorted(layout.holders))}."
        )
    trained = {layout.class_of(path) for path in paths if layout.split_of(path) == "train"}
    if trained and (
        others := [name for name in layout.labels if name in filled and name not in trained]
    ):
        notes.append(f"These classes have numbers, but no images in train: {some(others)}.")
    if layout.labels and None in filled and not layout.holders:
        notes.append("Images outside the class folders are kept, with no label.")
    return notes
