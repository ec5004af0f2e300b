"""Splits, from names such as `train/000.tar`, `val-00003.tfrecord` and `instances_val2017.json`."""

import re
from collections.abc import Iterable

_ORDER = ("train", "val", "valid", "validation", "test")
SPLITS = {name: name for name in _ORDER} | {"training": "train", "testing": "test"}
LOOSE_SPLIT = "unsplit"  # for samples that lie beside the splits
SPLIT_WORDS = SPLITS | {"t10k": "test", "dev": "dev", "eval": "eval", "trainval": "trainval"}
SPLIT_WORDS |= {"evaluation": "eval"}
_JOINED = "(?:set|data|list|images?|imgs?|annot|labels?|masks?)(?![a-z])"
WORD = re.compile(
    rf"(?i:t10k|trainval(?![a-z])|(?:{'|'.join(SPLIT_WORDS)})(?={_JOINED}))"
    r"|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+"
)
# Beside a split's name, these say nothing about a class.
_NEUTRAL = re.compile(
    r"(set|data|dataset|split|list|file|id|name|image|img|pic|picture|photo|jpe?g|png|tiff?|audio"
    r"|wav|clip|input|part|fold|v|clean|other|extra|public|private|final|new|all|full|small)s?"
)


def words_of(name: str) -> list[str]:
    """In lower case and without digits. `PublicTest2` and `trainset` are two words each."""
    return [word.lower() for word in WORD.findall(name)]


def split_named(path: str) -> str | None:
    """By the outermost part of a path that names exactly one split."""
    for part in path.split("/"):
        if len(named := {SPLIT_WORDS[w] for w in words_of(part) if w in SPLIT_WORDS}) == 1:
            return named.pop()
    return None


def other_words(name: str) -> tuple[str, ...]:
    """What a name says beside its split: `tube` in `test_tube`, and nothing in `val_images2`."""
    return tuple(w for w in words_of(name) if w not in SPLIT_WORDS and not _NEUTRAL.fullmatch(w))


def splits_of(paths: Iterable[str], stated: bool | None = None) -> dict[str, str]:
    """For files by their paths from the source. `stated` is the option `splits`."""
    named = {path: None if stated is False else split_named(path) for path in paths}
    if stated:
        tops = {path: path.split("/")[0] for path in named if "/" in path}
        named |= {path: usual_name(top) for path, top in tops.items()}
    rest = LOOSE_SPLIT if any(named.values()) else "train"
    return {path: split or rest for path, split in named.items()}


def split_order(split: str) -> tuple[int, str]:
    return (_ORDER.index(split) if split in _ORDER else len(_ORDER), split)


def usual_name(split: str) -> str:
    """`Training` is `train`. A name of the user's own stays as it is."""
    return SPLITS.get(split.lower(), split)
