"""Finds series of files that pair up with the samples by name, and writes each as two patterns."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import permutations, takewhile
from operator import eq
from typing import NamedTuple

from feedrate.sequences import spread
from feedrate.sources.listing import extension_of, folder_of, stem_of
from feedrate.sources.pairing.patterns import Pairing, literal
from feedrate.sources.reading import role_by_name
from feedrate.sources.splitting import SPLIT_WORDS, WORD, split_named, words_of

_TOKEN = re.compile(rf"{WORD.pattern}|\d+|.", re.S)
_PREFIX = re.compile(r"[A-Za-z]+[_. -]?(?=\d)|[A-Za-z]+[_. -]")
_SEPARATOR = re.compile(r"[_. -]+")
_SUFFIX_PARTS, _PROBES, _CANDIDATES, _PARTNERS, _TRIED = 3, 200, 600, 4, 12
_Affixes = tuple[str, str]  # a name's prefix and suffix
_Sample = tuple[str, _Affixes]


class Series(NamedTuple):
    main: str  # the patterns
    other: str
    pairs: list[tuple[str, str]]  # in the survey
    share: float  # of the files of `main` that have a partner
    namesakes: tuple[str, ...] = ()  # the folders that have a sample of the first one's name

    @property
    def words(self) -> tuple[set[str], set[str]]:
        """Those that only the one pattern has, and those that only the other has."""
        bare = (re.sub(r"\{\w+\}|\.\w+$", " ", own) for own in (self.main, self.other))
        main, other = ({*words_of(own)} for own in bare)
        return main - other, other - main


def _cores(stem: str) -> Iterator[tuple[str, str, str]]:
    """Ways to see a name as a prefix, what it shares with its partners, and a suffix."""
    cuts = [found.start() for found in _SEPARATOR.finditer(stem) if found.start()]
    cuts = [cut for cut in reversed(cuts[-_SUFFIX_PARTS:]) if re.search("[A-Za-z]", stem[cut:])]
    if glued := re.search(r"(?<=\d)[A-Za-z]+$", stem):
        cuts.append(glued.start())
    start = prefix.end() if (prefix := _PREFIX.match(stem)) else 0
    for begin in dict.fromkeys((0, start)):
        for end in (len(stem), *cuts):
            if begin < end:
                yield stem[:begin], stem[begin:end], stem[end:]


def _folder_patterns(one: str, other: str) -> tuple[str, str]:
    """What they start with becomes `{folder}`, and the folders that they end with `{inner}`."""
    first, second = _TOKEN.findall(one), _TOKEN.findall(other)
    start = len(_shared_start(first, second))
    # The rest of a folder's name stays, so that the pattern can be read.
    while start and first[start - 1] != "/" and first[start - 1].lower() not in SPLIT_WORDS:
        start -= 1
    rests = ["".join(tokens[start:]).split("/")[:-1] for tokens in (first, second)]
    shared = len(_shared_start(rests[0][::-1], rests[1][::-1]))
    middles = ["".join(f"{name}/" for name in rest[: len(rest) - shared]) for rest in rests]
    if split_named(middles[0]) and split_named(middles[0]) == split_named(middles[1]):
        middles = [
            WORD.sub(lambda w: "\0" if w[0].lower() in SPLIT_WORDS else w[0], own)
            for own in middles
        ]
    one, other = (
        "{folder}" * bool(start) + literal(own).replace("\0", "{split}") + "{inner}" * bool(shared)
        for own in middles
    )
    return one, other


def _generalised(main: str, other: str, affixes: Sequence[_Affixes]) -> tuple[str, str]:
    """The patterns for one pair of files, given each name's prefix and suffix."""
    folders, patterns = _folder_patterns(folder_of(main), folder_of(other)), []
    for folder, (prefix, suffix) in zip(folders, affixes, strict=True):
        # `{name}` takes in the folders before it, unless a prefix lies between.
        start = re.sub(r"(\{(folder|inner)\})+$", "", folder + literal(prefix))
        patterns.append(f"{start}{{name}}{literal(suffix)}")
    # Where only their extensions tell two pictures apart, the other's is spelled out.
    is_open = role_by_name(main) == role_by_name(other) and patterns[0] != patterns[1]
    ending = ".*" if is_open else f".{literal(extension_of(other))}".rstrip(".")
    return f"{patterns[0]}.*", patterns[1] + ending


@lru_cache(1 << 16)
def _distance(one: str, other: str) -> tuple[bool, int, int, int]:
    """Of two folders: in their splits, names and words. And the depth at which they part."""
    names = [folder.split("/") for folder in (one, other)]
    words = [{*words_of(folder)} for folder in (one, other)]
    differing = max(len({*names[0]} - {*names[1]}), len({*names[1]} - {*names[0]}))
    depth = len(_shared_start(*names))
    return split_named(one) != split_named(other), differing, len(words[0] ^ words[1]), depth


def _shared_start(one: list[str], other: list[str]) -> list[str]:
    return [own for own, _ in takewhile(lambda pair: eq(*pair), zip(one, other, strict=False))]


def _probes(paths: Sequence[str]) -> Iterator[str]:
    """Some of each sort, so that a small series is not overlooked beside a large one."""
    sorts = defaultdict(list)
    for path in paths:
        sorts[re.sub(r"\d+", "", folder_of(path)), extension_of(path)].append(path)
    chosen = spread([*sorts.values()], _PROBES // 8)
    for alike in chosen:
        most = max(8, _PROBES // len(chosen))
        # Runs of neighbours, as an even step could miss every mask that lies beside its image.
        for first in spread(range(0, len(alike), 4), most // 4):
            yield from alike[first : first + 4]


def _nearest(probe: str, affixes: _Affixes, candidates: list[_Sample]) -> Iterator[_Sample]:
    """Of the samples with the same core, those that the file may belong to."""
    folder, by_depth = folder_of(probe), defaultdict(list)
    for path, own in spread(candidates, _CANDIDATES):
        # With an affix in common, they have a longer core in common too.
        if path != probe and not (own[0] == affixes[0] != "" or own[1] == affixes[1] != ""):
            other_split, *distance, depth = _distance(folder, folder_of(path))
            if not (other_split and split_named(folder)):
                by_depth[depth].append(((other_split, own != affixes, *distance), (path, own)))
    for alike in by_depth.values():
        # Words decide only among many. Class folders, or videos, may each have a 1.jpg.
        for compared in (3, 4):
            least = min(distance[:compared] for distance, _ in alike)
            nearest = [sample for distance, sample in alike if distance[:compared] == least]
            if len(nearest) <= _PARTNERS:
                yield from nearest
                break


def series_in(paths: Sequence[str], field: str) -> list[Series]:
    """`field` is that of the samples. Two series of samples pair up in both directions."""
    by_core = defaultdict(list)
    for path in (path for path in paths if role_by_name(path) == field):
        for prefix, core, suffix in _cores(stem_of(path)):
            by_core[core].append((path, (prefix, suffix)))
    votes: Counter[tuple[str, str]] = Counter()
    for probe in _probes(paths):
        for prefix, core, suffix in _cores(stem_of(probe)):
            if split_named(prefix):  # such as the list train1.txt
                continue
            for path, affixes in _nearest(probe, (prefix, suffix), by_core.get(core, [])):
                votes[_generalised(path, probe, (affixes, (prefix, suffix)))] += 1
    # Each extension gets its tries, as class folders with like names give many votes.
    tries = defaultdict(list)
    for patterns, _ in votes.most_common():
        tries[extension_of(patterns[1])].append(patterns)
    chosen = [patterns for alike in [*tries.values()][:_TRIED] for patterns in alike[:_TRIED]]
    found = []
    for main, other in (*chosen, *_in_a_folder_each(paths, field)):
        if series := series_of(field, main, other, paths):
            sample = series.pairs[0][0]
            alike = (by_core[core] for _, core, _ in _cores(stem_of(sample)))
            with_partner = next((own for own in alike if series.pairs[0][1] in dict(own)), [])
            split = split_named(folder_of(sample))
            folders = {folder_of(path) for path, _ in with_partner}
            found.append(
                series._replace(namesakes=tuple(f for f in folders if split_named(f) == split))
            )
    return sorted(found, key=lambda own: (-len(own.pairs), len(own.main + own.other)))


def _in_a_folder_each(paths: Sequence[str], field: str) -> Iterator[tuple[str, str]]:
    """The patterns for samples like `0001/image.png` with `0001/mask.png`."""
    names = Counter(path.rpartition("/")[2] for path in paths if "/" in path)
    folders = len({folder_of(path) for path in paths if role_by_name(path) == field})
    common = [name for name, count in names.most_common(_TRIED) if count >= max(3, folders / 2)]
    common = [
        name
        for name in common
        if not re.search(r"\d\d|^\d", stem_of(name)) and len(stem_of(name)) > 1
    ]
    for main, other in permutations(common[: _PARTNERS + 2], 2):
        if role_by_name(main) == field:
            yield f"{{name}}/{literal(main)}", f"{{name}}/{literal(other)}"


def series_of(field: str, main: str, other: str, paths: Sequence[str]) -> Series | None:
    """None if at most one of several files has a partner."""
    pairing = Pairing([{field: main, "": other}], paths)
    partners = ((path, pairing.sample(path).companions[""]) for path in pairing.mains)
    pairs = [(path, own[0]) for path, own in partners if own]
    if len(pairs) < max(min(2, len(pairing.mains)), 1):
        return None
    return Series(main, other, pairs, len(pairs) / len(pairing.mains))
