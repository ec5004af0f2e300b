"""Finds the patterns by which the files of a source belong together, or asks for them."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from feedrate.errors import quoted
from feedrate.records.fields import MASK
from feedrate.records.roles import BOXES
from feedrate.sources.pairing import doubts
from feedrate.sources.pairing.doubts import LEAST_SHARE, Found
from feedrate.sources.pairing.known import KNOWN_LAYOUTS
from feedrate.sources.pairing.partners import Series, series_in, series_of
from feedrate.sources.pairing.patterns import Pairing, Patterns, compiled
from feedrate.sources.pairing.roles import IMAGE_WORD, MASK_WORD, Role, role_of
from feedrate.sources.reading import IMAGE, VIDEO, role_by_name
from feedrate.sources.splitting import words_of
from feedrate.sources.survey import Survey

# Files about the whole source, which may lie among those of its samples.
NO_COMPANION = re.compile(
    r"(?i)(^|/)(readme[^/]*|licen[cs]e[^/]*|(classes|class_names|labels|labelmap|train|val|valid"
    r"|test|trainval)\.txt)$"
)


@dataclass
class Discovery:
    sets: list[Patterns] = field(default_factory=list)  # none if nothing pairs up
    name: str = ""  # of a known layout
    unused: str = ""  # a pattern
    found: list[Found] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def is_unused(self, path: str) -> bool:
        return bool(self.unused and compiled(self.unused).fullmatch(path))


def discover(survey: Survey, main: str) -> Discovery:
    """`main` is the field of the samples."""
    paths = [p for p in survey.paths if not p.endswith("/") and not NO_COMPANION.search(p)]
    paths = [path for path in paths if (main, role_by_name(path)) != (VIDEO, IMAGE)]  # thumbnails
    discovery, found = _known(paths, main)
    taken = {other for series, _ in found for _, other in series.pairs}
    paths = [path for path in paths if not discovery.is_unused(path) or path in taken]
    rest = [path for path in paths if path not in taken]
    for series in sorted(series_in(rest, main), key=_order):
        companions, mains = ({pair[side] for pair in series.pairs} for side in (1, 0))
        samples = {sample for own, _ in found for sample, _ in own.pairs}
        is_new = 2 * len(companions & (taken | samples)) <= len(companions)
        if is_new and 2 * len(mains & taken) <= len(mains) and (role := _role(survey, series)):
            found.append((series, role))
            taken |= companions
    if not found:
        return Discovery()
    doubts.refuse_rivals(found, main)
    doubts.refuse_sparse(found, main)
    doubts.refuse_unread(found, main)
    discovery.sets, discovery.found = doubts.as_sets(found, main), found
    discovery.notes += [
        f"{quoted(series.pairs[0][1])} and the like are {role.unread}, which are not read. Their "
        f"bytes are kept as {quoted(role.field)}."
        for series, role in found
        if role.unread
    ]
    pairing = Pairing(discovery.sets, paths)
    strays = [path for path in pairing.unmatched if role_by_name(path) == main]
    doubts.refuse_strays(discovery.sets, strays, survey.count(strays), survey.count(pairing.mains))
    return discovery


def _role(survey: Survey, series: Series) -> Role | None:
    if series.share >= LEAST_SHARE:
        return role_of(survey, series)
    sample, other = series.pairs[0]
    may_count = role_by_name(other) != role_by_name(sample) or any(
        map(MASK_WORD.fullmatch, series.words[1])
    )
    role = role_of(survey, series) if may_count else None
    return role if role and role.field in (MASK, BOXES) else None


def _order(series: Series) -> tuple[bool, bool, int]:
    """The likeliest first: those that start from images, and whose patterns are most alike."""
    own, other = series.words
    is_backwards = any(map(IMAGE_WORD.fullmatch, other)) and not any(map(IMAGE_WORD.fullmatch, own))
    from_masks = any(map(MASK_WORD.fullmatch, words_of(series.main)))
    # `cat_masks` pairs up with `dog_images` too, if both count their files.
    return is_backwards, from_masks, len(own | other) if series.share > 0.5 else sys.maxsize


def _known(paths: Sequence[str], main: str) -> tuple[Discovery, list[Found]]:
    for name, patterns, unused in (own for own in KNOWN_LAYOUTS if main in own.patterns):
        if any(map(compiled(patterns[main]).fullmatch, paths)):
            found = [
                (series, Role(field))
                for field, pattern in patterns.items()
                if field != main and (series := series_of(main, patterns[main], pattern, paths))
            ]
            if found:
                return Discovery(name=name, unused=unused), found
    return Discovery(), []
