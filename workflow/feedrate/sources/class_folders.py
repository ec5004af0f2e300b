"""Asks before folders are taken for classes where they may be shards, masks or something else."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from feedrate.errors import quoted, some
from feedrate.sequences import spread
from feedrate.sources.findings import Findings
from feedrate.sources.listing import extension_of, stem_of
from feedrate.sources.pairing.doubts import HOW_TO_PAIR, as_options
from feedrate.sources.pairing.patterns import IGNORE, Patterns, literal
from feedrate.sources.pairing.roles import IMAGE_WORD, MASK_WORD, pictures
from feedrate.sources.questions import Question
from feedrate.sources.reading import IMAGE
from feedrate.sources.registry import BY_NAMES, PAIRED
from feedrate.sources.splitting import split_named, words_of

_SHARD = re.compile(
    r"(?i)(.*[_. -])?(shard|part|chunk|batch|fold|split|subset|vol|volume|folder|dir|images?|imgs?"
    r"|data)[_. -]?\d+"
)
_MOST_SORTS, _OPENED = 10, 3


def are_shards(names: Sequence[str], paths: Mapping[str, Sequence[str]]) -> bool:
    """Whether folders of these names only spread the files. `paths` has some of their files."""
    if len(names) < 2:
        return False
    if all(map(_SHARD.fullmatch, names)):
        return True
    if len({*map(len, names)}) > 1 or not all(re.fullmatch("[0-9a-f]{2,}", n) for n in names):
        return False
    stems = {name: sorted(map(stem_of, own)) for name, own in sorted(paths.items())}
    if all(re.match(f"{name}[0-9a-z]", stem) for name, own in stems.items() for stem in own):
        return True
    # The numbers of classes may be padded too, but their files are seldom counted straight through.
    counted_through = all(one[-1] < following[0] for one, following in pairwise(stems.values()))
    equal = len({*map(len, [*stems.values()][:-1])}) == 1
    return len(names[0]) > 2 and not int(min(names), 16) and counted_through and equal


def check_class_folders(found: Findings) -> None:
    if found.main == IMAGE:
        _check_masks(found)
    if found.labels_are_stated or not found.has_classes:
        return
    _check_classes_below(found)
    if are_shards(names := [*found.layout.labels], found.by_class):
        raise Question(
            f"its folders, such as {some(names, 3)}, look like the numbers of shards.",
            {
                "there are no labels": {**found.plain, "label": "none"},
                "they are classes": found.plain,
            },
        )


def _check_classes_below(found: Findings) -> None:
    """Where the top folders are sources, patients or letters, and the classes lie in them."""
    below, depth = {}, 0
    for name, paths in found.by_class.items():
        parts = paths[0].split("/")[:-1]
        depth = parts.index(name) + 1
        has_split = depth < len(parts) and split_named(parts[depth]) and found.layout.splits
        depth += bool(has_split)
        below[name] = {path.split("/")[depth] for path in paths if path.count("/") > depth}
    first = next(iter(below.values()), set())
    by_letter = all(len(n) == 1 and own and {i[0] for i in own} == {n} for n, own in below.items())
    by_number = all(re.search(r"\d", name) and own == first for name, own in below.items())
    if not ((len(first) > 1 and (has_split or (by_number and len(below) > 2))) or by_letter):
        return
    example = next(iter(found.by_class.values()))[0]
    above = ("{split}" if split_named(part) else "*" for part in example.split("/")[:depth])
    inner = as_options([{found.main: "/".join([*above, "{label}/{name}"])}])
    raise Question(
        f"the class of {quoted(example)} may be its outer folder, or an inner one.",
        {
            f"classes are like {quoted(next(iter(below)))}": found.plain,
            f"classes are like {quoted(min(first))}": inner,
        },
    )


def _sorts(found: Findings) -> dict[str, list[str]]:
    """The samples by a pattern that tells them apart: a word for masks, or else their class."""
    by_word: defaultdict[str, list[str]] = defaultdict(list)
    for path in found.samples:
        words = (word for word in words_of(path.rpartition(".")[0]) if MASK_WORD.fullmatch(word))
        by_word[next((f"**{word}**" for word in words), "")].append(path)
    if len(by_word) > 1 and "" in by_word:
        return {word: own for word, own in by_word.items() if len(own) > 1 or not word}
    return {f"{{,**/}}{literal(name)}/**": own for name, own in found.by_class.items()}


def _look_like_masks(found: Findings, paths: list[str], is_named: bool) -> bool:
    if not is_named and extension_of(paths[0]) in ("jpg", "jpeg", "webp"):
        return False
    from feedrate.media import masks

    opened = [*filter(None, pictures(found.survey, spread(paths, _OPENED)))]
    test = masks.looks_like_mask if is_named else masks.holds_small_numbers
    return bool(opened) and all(map(test, opened))


def _check_masks(found: Findings) -> None:
    """Masks whose names do not show which image each is for."""
    if not 1 < len(sorts := _sorts(found)) <= _MOST_SORTS:
        return
    names = [*found.layout.labels]
    beside_images = len(names) < _MOST_SORTS and any(
        map(IMAGE_WORD.fullmatch, map(str.lower, names))
    )
    named = {sort: any(map(MASK_WORD.fullmatch, words_of(sort))) for sort in sorts}
    suspects = [
        sort
        for sort, paths in sorts.items()
        if (named[sort] and beside_images) or _look_like_masks(found, paths, named[sort])
    ]
    kept = [sort for sort in sorts if sort not in suspects]
    # Drawings of a "mask" among other drawings are a class.
    if (
        suspects
        and kept
        and not (
            named[suspects[0]] and len(names) > 2 and _look_like_masks(found, sorts[kept[0]], True)
        )
    ):
        patterns: list[Patterns] = [{IMAGE: "{name}.*", IGNORE: own} for own in suspects]
        raise Question(
            f"{quoted(sorts[suspects[0]][0])} and the like look like masks, but do not pair up "
            f"with {quoted(sorts[kept[0]][0])} and the like. {HOW_TO_PAIR}",
            {
                "they are samples like the others": found.plain,
                "leave them out": as_options(patterns),
            },
        )


def check_splits_in_names(found: Findings) -> None:
    if not found.lacks_splits or any(map(split_named, found.layout.labels)):
        return
    named = {path: split_named(stem_of(path)) for path in spread(found.samples, 500)}
    counts = Counter(named.values())
    if len({*counts} - {None}) > 1 and 10 * counts[None] < len(named):
        example = next(path for path, split in named.items() if split not in (None, "train"))
        raise Question(
            f"its files are named after splits, as {quoted(example)} is.",
            {
                "the names give the splits": {"kind": PAIRED, "splits": BY_NAMES},
                "there are no splits, and all is train": {"splits": False},
            },
        )
