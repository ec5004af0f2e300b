"""Joins the rows of lists to the samples that they name: for a split, a class or a transcript."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.kinds.text_file import open_text
from feedrate.sources.layout import Layout
from feedrate.sources.listing import folder_of, stem_of
from feedrate.sources.pairing.lists import FileList, Row, cells_of, class_in, file_list, id_of
from feedrate.sources.pairing.patterns import compiled
from feedrate.sources.reading import AUDIO, Reading, Skip, role_by_name
from feedrate.sources.splitting import LOOSE_SPLIT

_HEAD_LINES = 1000


class JoinedLists:
    """`patterns` choose the lists among `others`."""

    def __init__(
        self,
        reading: Reading,
        patterns: Sequence[str],
        others: Sequence[str],
        samples: Sequence[str],
        layout: Layout,
        takes_labels: bool,
    ) -> None:
        self._takes_labels = takes_labels
        self._reading, self._samples, self._layout = reading, samples, layout
        self._splits: dict[str, str] = {}  # these three by sample
        self._classes: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self.missing: list[Skip] = []  # the rows that name no sample
        self.paths: list[str] = []
        for pattern in (pattern for pattern in patterns if pattern != "none"):
            if not (paths := [*filter(compiled(pattern).fullmatch, others)]):
                raise FeedrateError(f"source {quoted(reading.path)} has no list {quoted(pattern)}.")
            for path in paths:
                self._read(path)
        self._finish_splits()

    @property
    def gives_splits(self) -> bool:
        return bool(self._splits)

    @property
    def gives_labels(self) -> bool:
        return bool(self._classes)

    @property
    def gives_text(self) -> bool:
        return bool(self._texts)

    def split_of(self, sample: str) -> str | None:
        return (
            self._splits.get(sample, self._rest)
            if self._splits and self._may_move(sample)
            else None
        )

    def class_of(self, sample: str) -> int | str | None:
        name = self._classes.get(sample)
        return int(name) if name and self._labels_are_numbers else name

    @cached_property
    def _labels_are_numbers(self) -> bool:
        numbers = (re.fullmatch(r"0|[1-9][0-9]{0,17}", name) for name in {*self._classes.values()})
        return len(self._layout.labels) < 2 and all(numbers)

    def text_of(self, sample: str) -> str | None:
        return self._texts.get(sample)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        samples = defaultdict(list)
        for path in self._samples:
            samples[stem_of(path)].append(path)
        return samples

    @cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        samples = defaultdict(list)
        for path in self._samples:
            samples[folder_of(path)[:-1].rpartition("/")[2]].append(path)
        return samples

    def _named(self, cell: str, beside: str) -> list[str]:
        """Either side may lack folders at the start. `beside` is the list's own path."""
        wanted = "/" + id_of(cell).lstrip("/")
        if len(found := self._by_name.get(name := wanted.rpartition("/")[2], [])) < 2:
            return found or self._by_folder.get(name, [])
        ids = {path: f"/{id_of(path)}" for path in found}
        found = [
            p for p, own in ids.items() if own.endswith(wanted) or wanted.endswith(own)
        ] or found
        if self._layout.splits and not self._layout.place_of(beside).label:
            own = self._layout.place_of(beside).split
            found = (
                [p for p in found if self._layout.place_of(p).split == own]
                or [*filter(self._may_move, found)]
                or found
            )
        nearness = {path: len(os.path.commonpath([path, beside])) for path in found}
        found = [path for path in found if nearness[path] == max(nearness.values())]
        if len({*map(ids.get, found)}) > 1:
            raise FeedrateError(
                f"{quoted(beside)}: {quoted(cell)} may be {some(found, 3)}. Write more of its path."
            )
        return found

    def _open(self, path: str) -> tuple[FileList, Iterator[tuple[str, str, Row]]]:
        """What its start says, and each row's place, line and cells."""
        text = open_text(self._reading.path / path, "a list of the samples")
        head = "".join(line.rstrip("\n") + "\n" for line in text.head(_HEAD_LINES))
        found = (file_list(path, head, 0, names) for names in (self._by_name, self._by_folder))
        if not (listed := next(filter(None, found), None)) or listed.is_json:
            raise FeedrateError(
                f"{quoted(text.path)} names none of the samples, or too few. They are such as "
                f"{quoted(self._samples[0])}."
            )
        empty = [""] * (len(listed.columns) + 1)
        lines = ((number, line) for number, line in text.filled_lines() if line[0] != "#")
        rows = islice(lines, bool(listed.header), None)
        return listed, (
            (f"{path}:{n}", line, cells_of(line, listed.mark) + empty) for n, line in rows
        )

    def _read(self, path: str, split: str | None = None) -> None:
        self.paths.append(path)
        if not os.path.getsize(self._reading.path / path):
            return
        (listed, rows), classes = self._open(path), self._layout.labels
        gives_text = listed.is_transcript and role_by_name(self._samples[0]) == AUDIO
        by_class = listed.class_column(classes) if self._layout.splits and not gives_text else None
        by_class = by_class if self._lacks_classes(listed) else None
        by_label = listed.label_column if len(classes) < 2 and self._takes_labels else None
        gives_splits = split or listed.named_split or listed.split_column is not None
        if by_class is None and by_label is None and not gives_splits and not gives_text:
            raise FeedrateError(
                f"{quoted(self._reading.path / path)} holds no splits, transcripts, or names of "
                "the class folders. Give a table as the source instead."
            )
        for where, line, cells in rows:
            if not (samples := self._named(cells[listed.column], path)):
                reason = f"there is no sample {quoted(cells[listed.column][:200])}"
                self.missing.append(Skip(where, reason, "files" not in self._reading.options))
            elif by_class is not None:
                if not (name := class_in(cells[by_class], classes)):
                    raise FeedrateError(
                        f"{quoted(where)}: no class folder is named {quoted(cells[by_class][:60])}."
                    )
                self._put(self._classes, samples, name, where)
                continue
            if by_label is not None and cells[by_label]:
                self._put(self._classes, samples, cells[by_label], where)
            if gives_text:
                self._put(self._texts, samples, listed.transcript(line), where)
            if gives_splits:
                own = split or listed.split_of(cells) or LOOSE_SPLIT
                samples = [path for path in samples if self._may_move(path)]
                self._put(self._splits, samples, own, where)

    def _lacks_classes(self, listed: FileList) -> bool:
        """Whether it is about files that lie in no class folder."""
        first = self._by_name.get(id_of(listed.rows[0][listed.column]).rpartition("/")[2], ())
        return any(not self._layout.place_of(path).label for path in first)

    def _may_move(self, sample: str) -> bool:
        """A list may take a validation split out of `train/`, but nothing out of `test/`."""
        return self._layout.place_of(sample).split in (None, "train", LOOSE_SPLIT)

    @staticmethod
    def _put(values: dict[str, str], samples: list[str], value: str, where: str) -> None:
        for sample in samples:
            if (earlier := values.setdefault(sample, value)) != value:
                raise FeedrateError(
                    f"{quoted(where)} gives {quoted(sample)} {quoted(value[:60])}, but an earlier "
                    f"row gives it {quoted(earlier[:60])}. Remove one."
                )

    def _finish_splits(self) -> None:
        if "train" not in (splits := {*self._splits.values()}) and "trainval" in splits:
            self._splits = {p: "train" if s == "trainval" else s for p, s in self._splits.items()}
            self._reading.notes.append("There is no list of train, so trainval is called train.")
        self._rest = LOOSE_SPLIT if splits & {"train", "trainval"} else "train"
        if self._splits and (rest := sum(map(self._may_move, self._samples)) - len(self._splits)):
            self._reading.notes.append(
                f"In no list of a split, and so in {self._rest}: {counted(rest, 'sample')}."
            )

    def add_stated_splits(self, stated: Mapping[str, list[str]], others: Sequence[str]) -> None:
        """By YOLO's data.yaml, where the names of the folders do not tell as much."""
        folders, lists = dict[str, str](), dict[str, str]()
        every = {*map(folder_of, self._samples)} if stated else set()
        for split, place in ((split, place) for split, own in stated.items() for place in own):
            # It may have been written on another machine, so only its end need fit.
            parts = [part for part in re.split(r"[/\\]", place) if part.strip(".")]
            for end in ("/" + "/".join(parts[start:]) for start in range(len(parts))):
                named = [path for path in others if f"/{path}".endswith(end)][:1]
                under = [folder for folder in every if f"{end}/" in f"/{folder}"]
                lists, folders = (
                    dict.fromkeys(named, split) | lists,
                    dict.fromkeys(under, split) | folders,
                )
                if named or under:
                    break
        splits = {*folders.values(), *lists.values()}
        by_names = {self._layout.place_of(folder).split for folder in folders} - {None}
        if len(splits) > 1 and (lists or len(by_names) < len(splits)):
            listed = (path for path in self._samples if folder_of(path) in folders)
            self._splits = {path: folders[folder_of(path)] for path in listed}
            for path, split in lists.items():
                self._read(path, split)
            self._finish_splits()
