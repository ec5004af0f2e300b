"""A pattern for each field's paths. Files belong together where their placeholders agree."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from feedrate.errors import FeedrateError, quoted
from feedrate.media.images import named_like_image
from feedrate.records.fields import LABEL, MASK
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO, role_by_name
from feedrate.sources.splitting import SPLIT_WORDS

Patterns = Mapping[str, str]  # by field
SPLIT = "split"
IGNORE = "ignore"  # in place of a field: the files to leave out
_TOKEN = re.compile(r"\{(\w+)\}|\{([^{}]*,[^{}]*)\}|\*\*|.", re.S)
_WILDCARDS = {"**": ".*", "*": "[^/]*", "?": "[^/]"}
_SPLIT_WORD = "|".join(sorted(SPLIT_WORDS, key=len, reverse=True))


def literal(text: str) -> str:
    """A pattern for a name that may have the characters of patterns."""
    return re.sub(r"[{}*]", "?", text)


def _translated(pattern: str, seen: set[str]) -> Iterator[str]:
    for token in _TOKEN.finditer(pattern):
        name, choices = token.groups()
        if choices is not None:
            yield f"(?:{'|'.join(''.join(_translated(one, seen)) for one in choices.split(','))})"
        elif name is None:
            yield _WILDCARDS.get(token[0]) or re.escape(token[0])
        elif name in seen:
            yield f"(?P={name})"
        else:
            seen.add(name)
            around = pattern[: token.start()][-1:] + pattern[token.end() :][:1]
            inside_a_name = f"(?<![a-z])(?:{_SPLIT_WORD})"
            matched = {LABEL: "[^/]+", SPLIT: inside_a_name if around.strip("/") else "[^/]+"}
            yield f"(?P<{name}>{matched.get(name, '.*')})"


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    try:
        return re.compile("".join(_translated(pattern.removeprefix("./"), set())), re.I | re.S)
    except re.error:
        raise FeedrateError(
            f"the pattern {quoted(pattern)} has a placeholder that is no plain name, like {{name}}."
        ) from None


def main_field(patterns: Patterns) -> str:
    """The field whose files are the samples."""
    return next((name for name in (IMAGE, AUDIO, VIDEO) if name in patterns), next(iter(patterns)))


def _suits(field: str, pattern: str, path: str) -> bool:
    """A pattern that leaves the extension open takes only what its field can hold."""
    if not pattern.endswith(("*", "}")):
        return True
    if field == MASK:
        return named_like_image(path) or path.endswith(".npy")
    return field not in (IMAGE, AUDIO, VIDEO) or role_by_name(path) == field


def _key(match: re.Match[str], names: Sequence[str]) -> str:
    parts = (match[name].lower() if name == SPLIT else match[name].strip("/") for name in names)
    return "/".join(filter(None, parts))


class Sample(NamedTuple):
    field: str
    path: str
    companions: dict[str, tuple[str, ...]]  # by field: no file, one, or by mistake several
    split: str | None  # what the placeholders of these names matched
    label: str | None


class _Companions:
    """One field's files under one set of patterns."""

    def __init__(self, field: str, pattern: str, main: str) -> None:
        self.field, self.pattern, self.regex = field, pattern, compiled(pattern)
        self.names = sorted(self.regex.groupindex.keys() & compiled(main).groupindex.keys())
        if not self.names:
            raise FeedrateError(
                f"the patterns {quoted(main)} and {quoted(pattern)} share no placeholder. Write "
                "{name} in both, for what the paths of a sample have in common."
            )
        self.files: dict[str, str] = {}  # by key
        self.further: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, path: str) -> bool:
        if not (match := self.regex.fullmatch(path)) or not _suits(self.field, self.pattern, path):
            return False
        if self.files.setdefault(key := _key(match, self.names), path) is not path:
            self.further[key].append(path)
        return True

    def of(self, main: re.Match[str]) -> tuple[str, ...]:
        key = _key(main, self.names)
        return (self.files[key], *self.further.get(key, ())) if key in self.files else ()


class Pairing:
    """Sorts paths by several sets of patterns. A sample gets the files of each set that it fits."""

    def __init__(
        self,
        sets: Sequence[Patterns],
        paths: Iterable[str],
        is_unused: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._sets = [
            (main := main_field(own), own[main], [*self._companions(own, main)]) for own in sets
        ]
        self.mains: list[str] = []
        self.unmatched: list[str] = []
        every = [own for *_, companions in self._sets for own in companions]
        ignored = [compiled(own[IGNORE]) for own in sets if IGNORE in own]
        for path in paths:
            if ignored and any(own.fullmatch(path) for own in ignored):
                self.unmatched.append(path)
            # `{name}.png` also fits a mask named `{name}_mask.png`, so the companions come first.
            elif not [own for own in every if own.add(path)]:
                is_main = any(self._matches(path)) and not is_unused(path)
                (self.mains if is_main else self.unmatched).append(path)

    @staticmethod
    def _companions(patterns: Patterns, main: str) -> Iterator[_Companions]:
        return (
            _Companions(f, own, patterns[main])
            for f, own in patterns.items()
            if f not in (main, IGNORE)
        )

    def _matches(self, path: str) -> Iterator[tuple[str, re.Match[str], list[_Companions]]]:
        for field, pattern, companions in self._sets:
            if (match := compiled(pattern).fullmatch(path)) and _suits(field, pattern, path):
                yield field, match, companions

    def sample(self, path: str) -> Sample:
        files: dict[str, tuple[str, ...]] = {}
        named: dict[str, str] = {}
        for main, match, companions in (matches := [*self._matches(path)]):
            named = match.groupdict() | named
            for own in companions if main == matches[0][0] else ():
                files[own.field] = files.get(own.field) or own.of(match)
        return Sample(matches[0][0], path, files, named.get(SPLIT), named.get(LABEL))

    def files(self, field: str) -> Iterator[str]:
        for own in (own for *_, each in self._sets for own in each if own.field == field):
            yield from own.files.values()
            yield from (path for paths in own.further.values() for path in paths)

    def fields(self) -> Collection[str]:
        """Those of the companions."""
        return dict.fromkeys(own.field for *_, companions in self._sets for own in companions)
