"""A folder of images: class folders, split folders above them, or no labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources import images
from feedrate.sources.listing import Entry, walk

SPLIT_NAMES = ("train", "val", "valid", "validation", "test")
_SPLITS = {name: name for name in SPLIT_NAMES} | {"training": "train", "testing": "test"}
# As a split's only folder, one of these merely holds its images, as in Tiny ImageNet's val/images.
_HOLDERS = ("data", "image", "images", "img", "imgs", "unknown", "unlabeled", "unlabelled")
LOOSE_SPLIT = "unsplit"  # for images that lie beside the split folders
_LIST_EXTENSIONS = (".csv", ".json", ".jsonl", ".lst", ".parquet", ".tsv", ".txt")


@dataclass(frozen=True)
class Survey:
    """What a look at names and dates tells, before any work."""

    fingerprint: str
    files: int
    bytes: int
    # Images under the root ("") and under each folder of the top two levels.
    folders: dict[str, int] = field(default_factory=dict)
    unreachable: frozenset[str] = frozenset()  # dead links, and what cannot be read
    examples: tuple[tuple[str, int], ...] = ()  # a few images from all over it, and their sizes


def survey(root: Path, ours: Iterable[Path] = (), splits: bool | None = None) -> Survey:
    digest, files, size = xxhash.xxh3_64(), 0, 0
    tops, others, examples = _Tops(), [], []
    folders, unreachable = Counter({"": 0}), set()
    for entry in walk(root, ours):
        if entry.bad:
            unreachable.add(entry.path.rstrip("/"))
        elif not entry.skip and entry.path.endswith("/") and entry.path.count("/") <= 2:
            folders[entry.path[:-1]] = 0
        if entry.skip or entry.path.endswith("/") or images.named_like_other(entry.path):
            digest.update(ascii((entry.path, entry.skip)).encode())
            continue
        digest.update(ascii(entry).encode())
        if images.named_like_image(entry.path):
            files, size = files + 1, size + entry.size
            if files % max(1, 2 ** (files.bit_length() - 4)) == 0:  # eight for each doubling
                examples.append((f"{root}/{entry.path}", entry.size))
            tops.add(entry.path)
            above = entry.path.split("/")[:-1]
            folders.update({"", "/".join(above[:1]), "/".join(above[:2])})
        elif not files:
            others.append(entry)
    if not files:
        if not any(images.starts_like_image(f"{root}/{entry.path}") for entry in others):
            raise FeedrateError(
                f"source {quoted(root)} holds no images. "
                "Check the path, and that its disk is mounted."
            )
        files, size = len(others), sum(entry.size for entry in others)
    tops.are_splits(root, splits)
    found = (dict(folders), frozenset(unreachable), tuple(examples[-32:]))
    return Survey(digest.hexdigest(), files, size, *found)


class _Tops:
    """The top folders that hold images, and whether any of those lie in a sub-folder."""

    def __init__(self) -> None:
        self.nested: dict[str, bool] = {}

    def add(self, path: str) -> None:
        top, *rest = path.split("/")
        if rest:
            self.nested[top] = self.nested.get(top, False) or len(rest) > 1

    def are_splits(self, root: Path, stated: bool | None) -> bool:
        named = [top for top in self.nested if top.lower() in _SPLITS]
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
    """The folder's images, and how their paths give split and label."""

    images: list[str] = field(default_factory=list)
    skipped: list[Entry] = field(default_factory=list)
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
        return _SPLITS.get(top.lower(), top)

    def class_of(self, path: str) -> str | None:
        parts = path.split("/")[self.has_splits :]
        return parts[0] if len(parts) > 1 and not path.startswith((*self.holders,)) else None


def read_layout(root: Path, ours: Iterable[Path] = (), splits: bool | None = None) -> Layout:
    layout, tops, folders = Layout(), _Tops(), []
    for entry in walk(root, ours):
        path = entry.path
        if entry.skip:
            if entry.bad and not path.endswith("/") and not os.path.splitext(path)[1]:
                folders.append(path + "/")  # a dead link to a class keeps its number
            layout.skipped.append(
                entry._replace(bad=entry.bad and not images.named_like_other(path))
            )
        elif path.endswith("/"):
            if path.count("/") <= 2:
                folders.append(path)
        elif images.named_like_image(path) or (
            not images.named_like_other(path) and images.starts_like_image(f"{root}/{path}")
        ):
            layout.images.append(path)
            tops.add(path)
        else:
            layout.skipped.append(entry._replace(skip="not an image"))
    layout.has_splits = tops.are_splits(root, splits)

    by_split: defaultdict[str, set[str | None]] = defaultdict(set)
    for path in layout.images:
        by_split[path.partition("/")[0] + "/" if layout.has_splits else ""].add(
            layout.class_of(path)
        )
    for prefix, names in by_split.items():
        if len(names) == 1 and (only := next(iter(names)) or "").lower() in _HOLDERS:
            layout.holders.add(f"{prefix}{only}/")
    filled = {layout.class_of(path) for path in layout.images}
    if filled - {None}:
        # An empty class folder keeps its number, as in torchvision, so that labels do not shift.
        kept = (f for f in folders if not layout.has_splits or f.split("/")[0] in tops.nested)
        classes = sorted(filter(None, {layout.class_of(folder) for folder in kept}))
        layout.labels = {name: number for number, name in enumerate(classes)}
    layout.notes = _notes(layout, tops, filled, guessed=splits is None)
    return layout


def _notes(layout: Layout, tops: _Tops, filled: set[str | None], guessed: bool) -> list[str]:
    """Every choice that the user might have made otherwise."""
    notes = []
    named = [top for top in tops.nested if top.lower() in _SPLITS]
    if guessed and named and not layout.has_splits:
        notes.append(f"Read as a class, not a split: {some(named)}.")
    others = [top for top in tops.nested if top not in named]
    if guessed and layout.has_splits and others:
        notes.append(f"Read as splits too, since they lie beside split folders: {some(others)}.")
    if layout.has_splits and any("/" not in path for path in layout.images):
        notes.append(f'Images beside the split folders are in the split "{LOOSE_SPLIT}".')
    if empty := [name for name in layout.labels if name not in filled]:
        notes.append(f"Class folders with no images keep their numbers: {some(empty)}.")
    if layout.holders:
        notes.append(
            f"Not read as a class, so its images have no label: {some(sorted(layout.holders))}."
        )
    trained = {layout.class_of(path) for path in layout.images if layout.split_of(path) == "train"}
    if trained and (
        others := [name for name in layout.labels if name in filled and name not in trained]
    ):
        notes.append(f"These classes have numbers, but no images in train: {some(others)}.")
    if layout.labels and None in filled and not layout.holders:
        notes.append("Images outside the class folders are kept, with no label.")
    lists = [
        entry.path
        for entry in layout.skipped
        if entry.skip == "not an image"
        and entry.path.count("/") <= layout.has_splits
        and entry.path.lower().endswith(_LIST_EXTENSIONS)
        and not os.path.basename(entry.path).lower().startswith(("readme", "licen"))
    ]
    if lists:
        source = "Labels come from the class folders" if layout.labels else "There are no labels"
        notes.append(f"{source}. Not read: {some(lists)}.")
    return notes
