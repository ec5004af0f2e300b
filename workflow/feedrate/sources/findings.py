"""Collects a scan's findings on disk, and turns the good ones into the table."""

import os
from collections.abc import Iterator
from pathlib import Path

from feedrate.records.fields import LABEL, Field, Schema
from feedrate.records.table import Origin, Row
from feedrate.sources.examination import Finding
from feedrate.sources.layout import Layout
from feedrate.sources.order import split_order
from feedrate.sources.piles import Piles
from feedrate.sources.skipped import as_text

_BAD = "bad"


class Findings:
    """They must be added in shuffled order."""

    def __init__(self, layout: Layout, folder: Path) -> None:
        self.good = self.bad = 0
        self._layout, self._piles = layout, Piles(folder)
        self._splits: dict[str, str] = {}  # each one's pile
        self._media: set[str] = set()
        self._unlabelled = False

    def add(self, finding: Finding) -> None:
        if finding.defect:
            self.bad += 1
            self._piles.add(_BAD, (finding.path, finding.defect))
            return
        self.good += 1
        self._media.add(finding.media)
        name = self._layout.class_of(finding.path)
        self._unlabelled |= name is None
        pile = self._splits.setdefault(self._layout.split_of(finding.path), str(len(self._splits)))
        self._piles.add(pile, (*finding, self._layout.labels.get(name or "")))

    def defects(self) -> Iterator[list[str]]:
        """Each bad image's path with its reason."""
        return self._piles.read(_BAD)

    def schema(self) -> Schema:
        fields = [Field("image", "bytes", media=tuple(sorted(self._media)))]
        if self._layout.labels:
            fields.append(Field(LABEL, "int", optional=self._unlabelled))
        return Schema(tuple(fields), tuple(map(as_text, self._layout.labels)))

    def rows(self) -> Iterator[Row]:
        number = 0
        for split in sorted(self._splits, key=split_order):
            name = as_text(split)
            for path, _, size, checksum, media, label in self._piles.read(self._splits[split]):
                origin = Origin(os.fsencode(path), None, size, checksum, media)
                yield Row(as_text(path), name, number, {"image": origin, LABEL: label})
                number += 1
