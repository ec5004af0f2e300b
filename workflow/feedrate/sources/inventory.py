"""What one walk of the source leaves in a work folder, for jobs on any machine to read."""

import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from feedrate.durable import fingerprint, read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.sequences import in_order
from feedrate.sources import images
from feedrate.sources.entries import Entry
from feedrate.sources.folder import Survey, Tally
from feedrate.sources.layout import NOT_AN_IMAGE, Layout, Outline
from feedrate.sources.listing import walk
from feedrate.sources.order import draw
from feedrate.sources.piles import Piles, damaged, read_pile
from feedrate.storage import AT_ONCE, Location, S3Path

_SUMMARY = "inventory.json"
_BAD, _IGNORED = "bad", "ignored"
# By the top byte of the draw, so sorted buckets, one after the other, are the whole order.
_BUCKETS = [f"images-{number:02x}" for number in range(256)]


@dataclass(frozen=True)
class Inventory:
    work: Path
    seed: int
    survey: Survey
    layout: Layout
    counts: dict[str, int]

    @classmethod
    def take(
        cls, root: Location, work: Path, seed: int, splits: bool | None, ours: Iterable[Path]
    ) -> "Inventory":
        if work.exists():
            shutil.rmtree(work)
        tally, outline, piles = Tally(root), Outline(), Piles(work)
        threads = AT_ONCE if isinstance(root, S3Path) else 1
        for walked, entry in in_order(partial(_recognise, root), walk(root, ours), threads):
            tally.add(walked)
            outline.add(entry)
            if entry.skip:
                bad = entry.bad and not images.named_like_other(entry.path)
                piles.add(_BAD if bad else _IGNORED, (entry.path, entry.skip))
            elif not entry.path.endswith("/"):
                piles.add(_BUCKETS[draw(entry.path, seed) >> 56], entry.path)
        piles.flush()
        layout = outline.layout(root, splits)
        survey = tally.survey(splits, any(bucket in piles.counts for bucket in _BUCKETS))
        summary = {"seed": seed, "survey": survey.to_json(), "layout": layout.to_json()}
        write_json(work / _SUMMARY, summary | {"counts": piles.counts}, indent=None)
        return cls(work, seed, survey, layout, piles.counts)

    @classmethod
    def read(cls, work: Path) -> "Inventory":
        summary = read_json(work / _SUMMARY)
        if summary is None:
            raise damaged(work / _SUMMARY, "is missing or cut short")
        survey, layout = Survey.from_json(summary["survey"]), Layout.from_json(summary["layout"])
        return cls(work, summary["seed"], survey, layout, summary["counts"])

    @property
    def id(self) -> str:
        return fingerprint(self.survey.fingerprint, self.seed, self.counts)

    @property
    def image_count(self) -> int:
        return sum(self.counts.get(bucket, 0) for bucket in _BUCKETS)

    @property
    def bad_count(self) -> int:
        return self.counts.get(_BAD, 0)

    @property
    def ignored_count(self) -> int:
        return self.counts.get(_IGNORED, 0)

    def images(self, start: int, stop: int) -> Iterator[str]:
        """The paths at these positions of the shuffled order."""
        for bucket in _BUCKETS:
            count = self.counts.get(bucket, 0)
            if max(start, 0) < min(stop, count):
                paths = sorted(read_pile(self.work / bucket, count), key=self._lot)
                for path in (one for one, other in pairwise(paths) if one == other):
                    raise FeedrateError(
                        f"the source's listing has {quoted(path)} twice. Check that nothing is "
                        "writing to it, and run again with -R scan."
                    )
                yield from paths[max(start, 0) : stop]
            start, stop = start - count, stop - count

    def bad(self) -> Iterator[list[str]]:
        """Each path with its reason."""
        return read_pile(self.work / _BAD, self.bad_count)

    def ignored(self) -> Iterator[list[str]]:
        """Each path with its reason."""
        return read_pile(self.work / _IGNORED, self.ignored_count)

    def _lot(self, path: str) -> tuple[int, str]:
        return draw(path, self.seed), path


def _recognise(root: Location, entry: Entry) -> tuple[Entry, Entry]:
    """The entry as it was walked, and with a reason if it is a file but no image."""
    if entry.skip or entry.path.endswith("/") or images.is_image(root, entry.path):
        return entry, entry
    return entry, entry._replace(skip=NOT_AN_IMAGE)
