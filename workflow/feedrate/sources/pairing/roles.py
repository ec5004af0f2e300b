"""What a series of files is to the samples, by their names and by the content of a few."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from feedrate.records.fields import LABEL, MASK, TEXT
from feedrate.records.roles import BOXES
from feedrate.sequences import spread
from feedrate.sources.listing import extension_of, folder_of, stem_of
from feedrate.sources.pairing.partners import Series
from feedrate.sources.reading import IMAGE, role_by_name
from feedrate.sources.splitting import SPLIT_WORDS, words_of
from feedrate.sources.survey import Survey
from feedrate.storage import read_range

MASK_WORD = re.compile(
    r"(mask|label|lbl|seg|segmentation|segmented|segmap|semantic|annot|annotation|ann|anno|gt"
    r"|groundtruth|truth|trimap|manual|matte|labelid|labelmap)s?"
)
IMAGE_WORD = re.compile(r"(image|img|jpegimage|photo|frame|picture|sat|rgb|input)s?")
# Words for two views of one sample, which nobody gives to a class.
_VIEW_WORD = re.compile(
    r"(input|target|output|source|hr|lr|rgb|depth|disparity|flow|normal|thermal|infrared|ir|noisy"
    r"|clean|before|after|hazy|blur|blurry|blurred|sharp|original|thumbnail|thumb|left|right|image"
    r"|img|highres|lowres|mixture|vocal|edge)s?"
)
_OTHER_MAP = re.compile(r"(depth|disparity|edge)s?")
_LITTER = re.compile(
    r"(?i)(xmp|aae|md5|sha\d+|bak|tmp|url|lnk|identifier|cache|[jtp].w|prj|aux\.xml)$"
)
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_YOLO = re.compile(rf"\d+(\.0*)?(\s+{_NUMBER}){{4,}}")
_OTHER_TEXT = {
    "KITTI's labels": rf"\w+(\s+{_NUMBER}){{14,15}}",
    "DOTA's rotated boxes": rf"({_NUMBER}\s+){{8}}\S+(\s+\d)?|(imagesource|gsd):.*",
    "rows of numbers that are not YOLO's": rf"(\S+\s+)?({_NUMBER}[\s,;]+){{2,}}\S.*"
    rf"|{_NUMBER}([\s,;]+{_NUMBER})?|[^\d]{{1,40}}(\s{_NUMBER}){{4,}}",
    "annotations in PASCAL's old text form": r"# .*PASCAL.*",
}
_OPENED, _TRIED, _LARGEST, _THUMBNAIL = 6, 200, 1 << 26, (12, 12)


class Role(NamedTuple):
    field: str
    unread: str = ""  # what they are, if we can only keep their bytes


def role_of(survey: Survey, series: Series) -> Role | None:
    """None if they only happen to have the same names, or are litter."""
    main, other = series.pairs[0]
    extension = extension_of(other)
    if role_by_name(other) == role_by_name(main):
        return _role_among_samples(survey, series)
    if _LITTER.search(other):
        return None
    if role_by_name(other):
        return Role(role_by_name(other), "pictures" if role_by_name(other) == IMAGE else "sounds")
    if extension == "npy":
        return Role(
            MASK if any(map(MASK_WORD.fullmatch, series.words[1])) else _name(series, "array")
        )
    if extension == "cls":
        return Role(LABEL)
    # Most of YOLO's files may be empty.
    filled = (path for _, path in spread(series.pairs, _TRIED) if survey.size(path))
    texts = [survey.text(path, 4096).strip() for path in islice(filled, 4 * _OPENED)]
    if extension in ("txt", "caption", "lab"):
        return _role_of_text(texts, is_picture=role_by_name(main) == IMAGE)
    if any(re.search(r"<annotation\b", text) for text in texts):
        return Role(BOXES)
    if extension != "json":
        return Role(_name(series, extension or "data"), f"files that end in .{extension}")
    if any('"shapes"' in text for text in texts):
        return Role("json", "LabelMe's shapes")
    shapes = any(
        re.search(r'(?i)"(\w*box(es)?|polygon|\w*points|exterior)"', text) for text in texts
    )
    return Role("json", "boxes or points in JSON" if shapes else "")


def _name(series: Series, otherwise: str) -> str:
    """For a field that we know nothing about."""
    words = {word for word in series.words[1] if word[:-1] not in series.words[1]}  # no plurals
    named = sorted(words - {*SPLIT_WORDS, IMAGE, MASK, LABEL, TEXT, BOXES})
    return "_".join(named[:2]) or otherwise


def _role_of_text(texts: list[str], is_picture: bool) -> Role:
    firsts = [text.splitlines()[0].strip() for text in texts if text]

    def most_are(pattern: Any) -> bool:
        return 2 * sum(bool(re.fullmatch(pattern, line)) for line in firsts) > len(firsts)

    if not is_picture:
        timed = most_are(rf"{_NUMBER}\s+{_NUMBER}\s.*")
        return Role("annotation", "labels with times") if timed else Role(TEXT)
    if not firsts or (most_are(_YOLO) and any(map(_is_relative, firsts))):
        return Role(BOXES)
    what = next((what for what, pattern in _OTHER_TEXT.items() if most_are(pattern)), "")
    return Role("annotation", what) if what else Role(TEXT)


def _is_relative(line: str) -> bool:
    """YOLO's numbers are shares of the picture's sides."""
    return bool(_YOLO.fullmatch(line)) and all(abs(float(n)) <= 1.5 for n in line.split()[1:5])


def pictures(survey: Survey, paths: Iterable[str]) -> Iterator[Any]:
    """Each as Pillow opens it, or None."""
    from feedrate.media.decoding import open_stored

    for path in paths:
        image = None
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # the scan will say why
            opened = open_stored(read_range(survey.root / path, 0, _LARGEST))[0]
            opened.load()
            image = opened
        yield image


def _role_among_samples(survey: Survey, series: Series) -> Role | None:
    if any(map(MASK_WORD.fullmatch, series.words[0])):
        return None  # the other way round, or two kinds of masks
    pairs, opened = [*spread(series.pairs, _OPENED)], []
    if role_by_name(pairs[0][0]) == IMAGE:
        both = (pictures(survey, pair) for pair in pairs)
        opened = [(one, two) for one, two in both if one and two]
        if role := _as_masks(series, opened):
            return role
        if _most(_is_flat(one) and not _is_flat(two) for one, two in opened):
            return None  # the other way round
    beside = folder_of(pairs[0][0]) == folder_of(pairs[0][1]) and "{name}/" not in series.main
    if _are_views_by_name(series, beside) or (not beside and _show_the_same(opened)):
        return Role(_name(series, "other"), "pictures" if opened else "files")
    return None


def _is_flat(image: Any) -> bool:
    from feedrate.media import masks

    return masks.looks_like_mask(image)


def _as_masks(series: Series, opened: list[tuple[Any, Any]]) -> Role | None:
    """It is sure where a name and the pixels agree, or the pixels are small numbers."""
    from feedrate.media.masks import holds_small_numbers

    words, flat = series.words[1], _most(_is_flat(two) for _, two in opened)
    fewer_bands = _most(len(two.getbands()) < len(one.getbands()) for one, two in opened)
    if any(map(MASK_WORD.fullmatch, words)) and (flat or fewer_bands or not opened):
        return Role(MASK)
    if not flat or any(map(_OTHER_MAP.fullmatch, words)):
        return None
    if _most(holds_small_numbers(two) and not holds_small_numbers(one) for one, two in opened):
        return Role(MASK)
    fit = _most(one.size == two.size and not _is_flat(one) for one, two in opened)
    return Role(MASK, "pictures that look like masks") if fit else None


def _most(flags: Any) -> bool:
    found = [*flags]
    return 2 * sum(map(bool, found)) > len(found)


def _is_view(word: str) -> bool:
    return bool(_VIEW_WORD.fullmatch(word) or MASK_WORD.fullmatch(word))


def _are_views_by_name(series: Series, beside: bool) -> bool:
    own, other = series.words
    views = [any(map(_is_view, side)) for side in (own, other)]
    if beside:  # the left and the right eye are two samples
        return views[1] and not other & {"left", "right", "original"} and (views[0] or not own)
    if len(series.namesakes) > 2:  # such as left/, right/ and forward/
        return all(views) and all(
            any(map(_is_view, words_of(folder))) for folder in series.namesakes
        )
    if all(views) or re.search(r"(^|[}/_])B/", series.other):
        return True
    # Class folders often count their files alike, but do not share other names.
    stems = [stem_of(main) for main, _ in series.pairs]
    numbers = [int(number[-9:]) for stem in stems for number in re.findall(r"\d+", stem)[-1:]]
    forms = Counter(re.sub(r"\d+", "", stem) for stem in stems)
    counts = min(forms.values()) > 1 and max(numbers, default=0) <= 10 * len(stems) + 10
    return len(stems) >= 4 and series.share > 0.9 and not counts


def _show_the_same(opened: list[tuple[Any, Any]]) -> bool:
    """Whether partners are far more alike than the other pictures are. Copies do not count."""
    if len(opened) < 3 or any(one.tobytes() == two.tobytes() for one, two in opened):
        return False
    if len({one.size for one, _ in opened}) > 3 and all(a.size == b.size for a, b in opened):
        return True

    def features(side: int) -> Any:
        small = [pair[side].convert("F").resize(_THUMBNAIL, 4) for pair in opened]
        rows = np.nan_to_num(np.stack([np.ravel(image) for image in small]))
        rows -= rows.mean(1, keepdims=True)
        return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-3)

    likeness = features(0) @ features(1).T
    others = likeness[~np.eye(len(opened), dtype=bool)]
    return bool(np.median(np.diag(likeness)) > max(0.75, np.median(others) + 0.4))
