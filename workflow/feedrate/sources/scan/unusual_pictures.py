"""Counts the pictures that are not plainly 8-bit RGB, and notes in their field what follows.

A rare one is adjusted by itself. Where they are the rule, adjusting each would misstate the data.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from feedrate.console import counted
from feedrate.errors import quoted, some
from feedrate.media.images import ANIMATED
from feedrate.records.fields import Field, Schema
from feedrate.records.roles import COMPOSITED, OWN_DECODING, STRETCHED, is_named_mask
from feedrate.sources.scan.skipped import FEW, as_text

_LOST = "lost"
_MOST_NAMES = 20
_RARE_SHARE = 0.01


class UnusualPictures:
    """Counts them for one field."""

    def __init__(self) -> None:
        self._total, self._counts = 0, Counter[str]()
        self._first: dict[str, tuple[str, str]] = {}
        self._adjusted: list[str] = []

    def add(self, name: str, rgb_issue: str) -> None:
        self._total += 1
        if not rgb_issue:
            return
        kind = rgb_issue if rgb_issue in (STRETCHED, COMPOSITED, ANIMATED) else _LOST
        self._counts[kind] += 1
        self._first.setdefault(kind, (as_text(name), rgb_issue))
        if kind in (STRETCHED, COMPOSITED) and len(self._adjusted) < _MOST_NAMES:
            self._adjusted.append(as_text(name))

    def _loss(self) -> tuple[str, str] | None:
        counts, half = self._counts, self._total / 2
        if counts[_LOST]:
            return _LOST, self._first[_LOST][1]
        if counts[STRETCHED] > min(half, max(FEW, _RARE_SHARE * self._total)):
            return STRETCHED, "uses under an eighth of its type's range, as 12 bits do in 16"
        return (ANIMATED, "has several frames") if counts[ANIMATED] > half else None

    def noted_in(self, field: Field) -> Field:
        no_rgb = ""
        if loss := self._loss():
            kind, reason = loss
            what = (
                "train and eval cannot move"
                if is_named_mask(field.name)
                else "8-bit RGB would lose the content of"
            )
            no_rgb = (
                f"{what} {self._counts[kind]:,} of "
                f"{counted(self._total, 'image')}: {quoted(self._first[kind][0])} {reason}"
            )
        return replace(field, no_rgb=no_rgb, adjusted=tuple(sorted(self._adjusted)))


def notes(schema: Schema) -> Iterator[str]:
    for field in schema.payloads:
        if field.no_rgb and is_named_mask(field.name):
            yield (
                f"{field.no_rgb}. They are converted unchanged. To number them, give a list of "
                "the classes' names and colours as the source option classes."
            )
        elif field.no_rgb:
            yield (
                f"{field.no_rgb}. They are converted unchanged, but train and eval do not run. "
                + OWN_DECODING
            )
        elif field.adjusted:
            yield (
                "So that their content shows, train and eval stretch the contrast of some images, "
                f"or put them on a plain background: {some(field.adjusted, 3)}."
            )
