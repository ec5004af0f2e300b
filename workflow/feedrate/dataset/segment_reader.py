"""One split of one segment: its span index, its claim, and its format's fetcher."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedrate.dataset.claim import claimed_id
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import spec_of
from feedrate.formats.segment import Segment
from feedrate.formats.spec import Fetcher
from feedrate.records.fields import Schema
from feedrate.records.filenames import CLAIM, LABELS, PATH_ENDS, PATHS, checksums_name, spans_name
from feedrate.records.spans import NO_FILE, load_array
from feedrate.sequences import in_order
from feedrate.storage import Location, S3Path, concurrency, locate


class SegmentReader:
    """For the split's first `count` records.

    If it is `checked`, each file of the index is compared with its checksum before it is used.
    """

    def __init__(self, segment: Segment, split: str, count: int, checked: bool) -> None:
        self.segment, self._split, self._checked = segment, split, checked
        self.start = segment.split_start(split)
        self.stop = self.start + count
        self._claim = str(segment.folder / CLAIM)
        self._claim_stamp: tuple[int, int] | None = None

    def load_index(self, file_per_payload: bool) -> dict[str, Any]:
        """The arrays by their files' names; on S3 also `time`, by the server's clock."""
        folder, schema = self.segment.folder, self.segment.schema
        names = [*map(spans_name, schema.payloads), *([LABELS] if schema.label else [])]
        names += (n for n in map(checksums_name, schema.payloads) if n in self.segment.index_files)
        loads: dict[str, Callable[[], Any]] = {
            name: partial(self.load_array, name, self.start, self.stop) for name in names
        }
        paths = self.stop * len(schema.payloads) if file_per_payload else None
        loads[PATH_ENDS] = partial(self.load_array, PATH_ENDS, 0, paths)
        if self._checked or not file_per_payload:
            loads[PATHS] = partial(self.load_array, PATHS)
        if isinstance(folder, S3Path):
            loads |= {"time": (folder / PATHS).server_time, "claim": self.check_claim}
        loaded = in_order(lambda load: load(), loads.values(), concurrency(folder))
        index = dict(zip(loads, loaded, strict=True))
        size = int(index[PATH_ENDS][-1:].sum())
        index[PATHS] = index[PATHS][:size] if PATHS in index else self.load_array(PATHS, 0, size)
        return index

    def load_array(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        written = self.segment.index_files[name] if self._checked else None
        return load_array(self.segment.folder / name, start, stop, written)

    def check_claim(self) -> None:
        """A new conversion makes our spans wrong. It changes the claim before any other file."""
        folder = self.segment.folder
        found = claimed_id(folder)
        if found is None and (folder / CLAIM).exists():
            raise FeedrateError(f"{quoted(folder / CLAIM)} is damaged. Run the pipeline again.")
        if found not in (self.segment.id, None):
            raise FeedrateError(
                f"{quoted(folder)} was converted anew while it was open. Open it again."
            )

    def check_claim_if_touched(self) -> None:
        """On a file system, where a `stat` tells."""
        try:
            status = os.stat(self._claim)
        except FileNotFoundError:
            return
        if (stamp := (status.st_ino, status.st_mtime_ns)) != self._claim_stamp:
            self.check_claim()
            self._claim_stamp = stamp

    @cached_property
    def fetcher(self) -> Fetcher:
        return spec_of(self.segment.format).fetcher(self.segment, self._split)


def join_indices(
    schema: Schema, indices: Sequence[dict[str, Any]], roots: Sequence[Location]
) -> tuple[dict[str, Any], Location]:
    """One span index for several segments, and the folder that all its paths start from."""
    if len(indices) == 1:
        return indices[0], roots[0]  # its arrays stay mapped, and take no memory
    levels = zip(*(str(root).split("/") for root in roots), strict=False)  # of a path or a URL
    common = "/".join(names[0] for names in takewhile(lambda names: len({*names}) == 1, levels))
    files = size = 0
    for index, root in zip(indices, roots, strict=True):
        prefix = np.frombuffer(os.fsencode(f"{root}/"[len(common) + 1 :]), np.uint8)
        ends = index[PATH_ENDS]
        starts = np.append(0, ends)[:-1].repeat(len(prefix))
        index[PATHS] = np.insert(index[PATHS], starts, np.tile(prefix, len(ends)))
        index[PATH_ENDS] = size + ends + len(prefix) * np.arange(1, len(ends) + 1)
        for name in map(spans_name, schema.payloads):
            spans = index[name] = index[name].copy()
            spans["file"][spans["file"] != NO_FILE] += files
        files, size = files + len(ends), size + len(index[PATHS])
    joined = {
        name: np.concatenate([index[name] for index in indices])
        for name in indices[0]
        if all(isinstance(index.get(name), np.ndarray) for index in indices)
    }
    return joined | {"time": indices[0].get("time", 0)}, locate(common or "/")
