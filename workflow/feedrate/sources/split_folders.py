"""Tells whether the folders that lie side by side are splits, and asks where that is unclear."""

import glob
from collections import Counter
from collections.abc import Collection, Sequence

from feedrate.errors import quoted, some
from feedrate.sources.questions import Options, Question
from feedrate.sources.splitting import SPLIT_WORDS, WORD, other_words, split_named, words_of

_SHORT = {"tr": "train", "te": "test", "ts": "test"}
_MANY_CLASSES = 50  # among this many, "test_tube" is a class


def surely_splits(names: Collection[str]) -> dict[str, str]:
    """Those that name only a split, or differ from a sibling only in it. Each with that split."""
    named = {name: split for name in names if (split := split_named(name))}
    short = {name: {*words_of(name)} & {*_SHORT} for name in names}
    if "tr" in (found := set().union(*short.values())) and len(found) > 1:  # as in imagesTr
        return {name: _SHORT[min(own)] for name, own in short.items() if own}
    alike = Counter(words for words, _ in {(other_words(n), s) for n, s in named.items()})
    return {n: split for n, split in named.items() if not (w := other_words(n)) or alike[w] > 1}


def splits_among(
    parent: str, names: Sequence[str], nested: Collection[str], inside: str | None, field: str
) -> dict[str, str]:
    """Each folder's split, or nothing if they are no splits.

    `nested` are those with samples in sub-folders, and `inside` is the split of `parent`. `field`
    is the samples' own, if the source takes the option `patterns`.
    """
    sure = surely_splits(names)
    held_out = [name for name in names if split_named(name) not in (None, "train")]
    doubt = _Doubt(parent, names, nested, inside, field)
    if len(names) == 1 and inside and split_named(names[0]) == inside:
        return {names[0]: inside}
    first = min(sure, default="")
    if not sure or (len(sure) == 1 < len(names) and sure[first] == "train" and first not in nested):
        # There, "train" is the vehicle.
        doubtful = [name for name in held_out if split_named(name) != inside]
        if doubtful and len(names) < _MANY_CLASSES:
            raise doubt.split_or_class(doubtful[0])
        return {}
    if len(sure) == 1 < len(names) and (inside or len(names) > 3 or first not in nested):
        raise doubt.split_or_class(first)
    if inside and (doubtful := [name for name in held_out if split_named(name) != inside]):
        raise doubt.split_or_class(doubtful[0])
    if inside and {*sure.values()} != {inside}:
        raise doubt.split_or_class(next(name for name in sure if sure[name] != inside))
    if len({other_words(name) for name in sure if split_named(name)} - {()}) > 1:
        raise doubt.split_and_class(min(sure, key=lambda name: not other_words(name)))
    # Two test sets, such as test-clean and test-other, are scored apart.
    counts = Counter(sure.values())
    usual = {name: split for name, split in sure.items() if split == "train" or counts[split] == 1}
    return {name: inside or usual.get(name, name) for name in names}


class _Doubt:
    def __init__(
        self,
        parent: str,
        names: Sequence[str],
        nested: Collection[str],
        inside: str | None,
        field: str,
    ) -> None:
        self._parent, self._names, self._nested = parent, names, nested
        self._inside, self._field = inside, field

    def _by_pattern(self, pattern: str) -> Options:
        return {"kind": "paired", "patterns": {self._field: pattern + "/{name}"}}

    def _as_splits(self, depth: int, has_classes: bool) -> Options | None:
        if not depth:
            return {"splits": True}
        pattern = "*/" * depth + "{split}" + ("/{label}" if has_classes else "")
        return self._by_pattern(pattern) if self._field else None

    def split_or_class(self, name: str) -> Question:
        others, parents = [n for n in self._names if n != name], self._parent.split("/")[:-1]
        answers: dict[str, Options | None] = {}
        if self._inside:
            saw = (
                f"{quoted(self._parent + name)} names a split, but lies in {quoted(self._inside)}."
            )
            depth = next((n for n, part in enumerate(parents) if split_named(part)), 0)
            answers["only the outer folders are splits"] = self._as_splits(depth, True)
        else:
            like = f" like {some(others, 3)}" if others else ""
            saw = f"{quoted(self._parent + name)} may be a split, or a class{like}."
            answers["there are no splits, and all is train"] = {"splits": False}
        has_classes = len(self._nested) == len(self._names)
        answers[f"{some(self._names, 3)} are splits"] = self._as_splits(len(parents), has_classes)
        if others and not parents and len(others) < _MANY_CLASSES and "," not in "".join(others):
            rest = ",".join(map(glob.escape, others))
            answers[f"leave {quoted(name)} out"] = {
                "files": f"{{{rest}}}/*" if others[1:] else f"{rest}/*"
            }
        return Question(saw, {meaning: own for meaning, own in answers.items() if own})

    def split_and_class(self, name: str) -> Question:
        """As in `cats_train`, `cats_test`, `dogs_train` and `dogs_test`."""
        word = next(w for w in WORD.finditer(name) if w[0].lower() in SPLIT_WORDS)
        before, after = name[: word.start()], name[word.end() :]
        if other_words(before):
            pattern = "{label}" + before[len(before.rstrip("_-. ")) :] + "{split}*"
        else:
            pattern = "*{split}" + after[: len(after) - len(after.lstrip("_-. "))] + "{label}"
        depth, answers = self._parent.count("/"), dict[str, Options | None]()
        if self._field:
            answers["each names a split and a class"] = self._by_pattern("*/" * depth + pattern)
        answers["each is a split"] = self._as_splits(depth, len(self._nested) == len(self._names))
        answers["there are no splits, and all is train"] = {"splits": False}
        saw = f"the folders {some(self._names)} name splits, and something else as well."
        return Question(saw, {meaning: own for meaning, own in answers.items() if own})
