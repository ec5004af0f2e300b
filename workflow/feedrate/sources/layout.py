"""How the folders of a source give each file its split and its class."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from feedrate.errors import some
from feedrate.sources.listing import Entry, folder_of
from feedrate.sources.split_folders import splits_among, surely_splits
from feedrate.sources.splitting import LOOSE_SPLIT, split_named, usual_name, words_of

# With no sibling, a folder with such a word merely holds the files, as Tiny ImageNet's val/images.
_HOLDER = re.compile(
    r"(data|dataset|image|img|picture|photo|frame|jpe?g|png|jpegimage|clip|audio|wav|recording"
    r"|unknown|unlabell?ed)s?"
)
_LIST_EXTENSIONS = (".csv", ".json", ".jsonl", ".lst", ".parquet", ".tsv", ".txt")
NOT_AN_IMAGE = "not an image"
_LISTS_NAMED = 5


class Place(NamedTuple):
    split: str | None
    label: str | None  # the class's name


@dataclass
class Layout:
    places: dict[str, Place] = field(default_factory=dict)  # by folder, for all that is under it
    splits: list[str] = field(default_factory=list)  # those that folders give
    labels: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on the splits
    class_notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.places = {folder: Place(*place) for folder, place in self.places.items()}  # from JSON

    def place_of(self, path: str) -> Place:
        folder = folder_of(path)
        while folder and folder not in self.places:
            folder = folder_of(folder[:-1])
        return self.places.get(folder) or Place(None, None)

    def split_and_label(self, path: str) -> tuple[str, int | None]:
        split, name = self.place_of(path)
        return split or "train", self.labels.get(name or "")


class LayoutBuilder:
    """Builds a Layout from a walk in which every file that is no sample has a reason to skip it.

    `field` is that of the samples, where the source takes the option `patterns`.
    """

    def __init__(self, field: str = "") -> None:
        self._field = field
        self._filled: set[str] = set()  # the folders that hold samples themselves
        self._folders: set[str] = set()
        self._lists: list[str] = []
        self._more_lists = 0  # there may be one for each sample

    def add(self, entry: Entry) -> None:
        path = entry.path
        if entry.skip == NOT_AN_IMAGE:
            if path.count("/") <= 1 and _named_like_list(path):
                self._add_list(path)
        elif entry.skip:
            if entry.bad and (folder := likely_folder(path)) != path:
                self._folders.add(folder)  # a dead link keeps a class's number
        elif path.endswith("/"):
            self._folders.add(path)
        else:
            self._filled.add(folder_of(path))

    def _add_list(self, path: str) -> None:
        if "/" not in path or split_named(folder_of(path)):
            if len(self._lists) < _LISTS_NAMED:
                self._lists.append(path)
            else:
                self._more_lists += 1

    def layout(self, splits: bool | None) -> Layout:
        """`splits` is the option."""
        layout = _Tree(self._filled, splits, self._field).layout(self._folders)
        if self._lists:
            used = "Labels come from the class folders" if layout.labels else "There are no labels"
            more = f" and {self._more_lists} more" if self._more_lists else ""
            layout.class_notes.append(
                f"{used}. Not read: {some(self._lists)}{more}. To use a list, give it as source."
            )
        return layout


class _Tree:
    """The folders that hold samples, at any depth."""

    def __init__(self, filled: set[str], stated: bool | None, field: str) -> None:
        self._filled, self._stated, self._field = filled, stated, field
        self._children: defaultdict[str, list[str]] = defaultdict(list)
        seen: set[str] = set()
        for folder in sorted(filled):
            while folder and folder not in seen:
                seen.add(folder)
                self._children[parent := folder_of(folder[:-1])].append(folder[len(parent) : -1])
                folder = parent
        # A name that is one of several classes somewhere is a class where it is alone, too.
        self._among_classes = {
            (parent.count("/"), name)
            for parent, names in self._children.items()
            if len(names) > 1 and len(surely_splits(names)) < 2
            for name in names
        }
        self._places: dict[str, Place] = {}
        self._class_parents: set[str] = set()
        self._split_parents: set[str] = set()
        self._holders: list[str] = []
        self._like_splits: set[str] = set()  # classes
        self._beside_splits: set[str] = set()

    def _names(self, folder: str) -> list[str]:
        return self._children.get(folder, [])

    def _is_known_class(self, folder: str, name: str) -> bool:
        return (folder.count("/"), name) in self._among_classes

    def _splits(self, folder: str, inside: str | None) -> dict[str, str]:
        names = self._names(folder)
        if self._stated is not None:
            return {name: usual_name(name) for name in names if self._stated and not folder}
        if len(names) == 1 and inside and self._is_known_class(folder, names[0]):
            return {}
        if len(names) == 1 and len(surely_splits(self._names(f"{folder}{names[0]}/"))) > 1:
            return {}  # such as training_data/, with train/ and val/ in it
        nested = {name for name in names if self._names(f"{folder}{name}/")}
        splits = splits_among(folder, names, nested, inside, self._field)
        self._beside_splits |= {name for name in splits if not split_named(name)}
        return splits

    def _only_holds(self, folder: str, name: str) -> bool:
        """Whether a folder with no sibling is no class, as the one that an archive unpacks to."""
        inner = f"{folder}{name}/"
        if self._is_known_class(folder, name):
            return False
        while len(below := self._names(inner)) == 1 and inner not in self._filled:
            inner += f"{below[0]}/"
        has_split = self._stated is None and split_named(inner[len(folder) + len(name) :])
        repeats = folder.endswith(f"/{name}/") or folder == f"{name}/"
        return bool(
            len(below) > 1 or has_split or repeats or any(map(_HOLDER.fullmatch, words_of(name)))
        )

    def _visit(self, folder: str, place: Place) -> None:
        names, splits = self._names(folder), self._splits(folder, place.split)
        has_classes = not splits and place.label is None
        if has_classes and len(names) == 1 and self._only_holds(folder, names[0]):
            has_classes = False
            self._holders.append(f"{folder}{names[0]}/")
        if splits:
            self._split_parents.add(folder)
        if has_classes:
            self._class_parents.add(folder)
            if self._stated is None:
                self._like_splits.update(filter(split_named, names))
        for name in names:
            own = Place(splits.get(name, place.split), name if has_classes else place.label)
            if own != place:
                self._places[f"{folder}{name}/"] = own
            if self._names(f"{folder}{name}/"):
                self._visit(f"{folder}{name}/", own)

    def layout(self, folders: set[str]) -> Layout:
        """`folders` are all that the source has."""
        self._visit("", Place(None, None))
        layout = Layout(self._places)
        layout.splits = sorted({place.split for place in self._places.values() if place.split})
        if layout.splits:
            # Classes that have only a val/ inside hold the training samples themselves.
            rest = LOOSE_SPLIT if "train" in layout.splits else "train"
            layout.places = {f: Place(p.split or rest, p.label) for f, p in self._places.items()}
            layout.places[""] = Place(LOOSE_SPLIT, None)
        used = {layout.place_of(folder) for folder in self._filled}
        filled = {place.label for place in used if place.label}
        # An empty class folder keeps its number, as in torchvision, so labels do not shift.
        for folder in folders:
            parent = folder_of(folder[:-1])
            if folder in self._children or folder in self._filled:
                continue
            name, (split, label) = folder[len(parent) : -1], layout.place_of(parent)
            if parent in self._split_parents:
                layout.places[folder] = Place(usual_name(name), label)
            elif filled and self._may_hold_classes(parent, label):
                layout.places[folder] = Place(split, name)
        names = {place.label for place in layout.places.values() if place.label}
        layout.labels = {name: number for number, name in enumerate(sorted(names))}
        layout.notes, layout.class_notes = self._split_notes(used), self._class_notes(layout, used)
        return layout

    def _may_hold_classes(self, folder: str, label: str | None) -> bool:
        is_unlabelled_leaf = folder in self._filled and not label and folder not in self._children
        return folder in self._class_parents or is_unlabelled_leaf

    def _split_notes(self, used: set[Place]) -> list[str]:
        notes = []
        if self._stated is None and self._beside_splits:
            others = some(sorted(self._beside_splits))
            notes.append(f"Read as splits too, since they lie beside split folders: {others}.")
        if any(place.split == LOOSE_SPLIT for place in used):
            notes.append(f'Files beside the split folders are in the split "{LOOSE_SPLIT}".')
        return notes

    def _class_notes(self, layout: Layout, used: set[Place]) -> list[str]:
        """Every choice that the user might have made otherwise."""
        notes, filled = [], {place.label for place in used}
        if self._like_splits:
            notes.append(f"Read as a class, not a split: {some(sorted(self._like_splits))}.")
        if empty := [name for name in layout.labels if name not in filled]:
            notes.append(f"Class folders with no samples keep their numbers: {some(empty)}.")
        if holders := [folder for folder in self._holders if folder in self._filled]:
            notes.append(f"Not read as a class, so its files have no label: {some(holders)}.")
        trained = {place.label for place in used if place.split in (None, "train")}
        untrained = [name for name in layout.labels if name in filled and name not in trained]
        if trained and untrained:
            notes.append(f"These classes have numbers, but no samples in train: {some(untrained)}.")
        if layout.labels and None in filled and not holders:
            notes.append("Files outside the class folders are kept, with no label.")
        return notes


def likely_folder(path: str) -> str:
    """A dead link with no extension may stand for a split or a class, and then gets a "/"."""
    plain = path.endswith("/") or os.path.splitext(path)[1] or path.count("/") > 1
    return path if plain else path + "/"


def _named_like_list(path: str) -> bool:
    name = os.path.basename(path).lower()
    return name.endswith(_LIST_EXTENSIONS) and not name.startswith(("readme", "licen"))
