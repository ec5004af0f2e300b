"""What a survey shows of a folder of images or sounds: its samples, their layout, and the rest."""

from collections import defaultdict
from functools import cached_property

from feedrate.records.fields import MASK
from feedrate.records.roles import BOXES
from feedrate.sources.layout import Layout, LayoutBuilder
from feedrate.sources.listing import Entry, folder_of, stem_of
from feedrate.sources.pairing.discovery import NO_COMPANION, Discovery, discover
from feedrate.sources.pairing.lists import FileList, id_of, lists_in
from feedrate.sources.pairing.patterns import SPLIT, Pairing, main_field
from feedrate.sources.questions import Options
from feedrate.sources.registry import BY_NAMES, plain_kind
from feedrate.sources.splitting import split_named
from feedrate.sources.survey import Survey


class Findings:
    """`main` is the field of the samples."""

    def __init__(self, survey: Survey, main: str, options: Options) -> None:
        self.survey, self.main, self.options = survey, main, options
        self.plain: Options = {"kind": plain_kind(main)}
        stated = options.get("patterns")
        self.discovery = Discovery([*stated]) if stated else discover(survey, main)
        self.sets = self.discovery.sets or [{main: "{name}.*"}]
        about_all = {*filter(NO_COMPANION.search, survey.paths)}
        paths = (path for path in survey.paths if path not in about_all)
        pairing = Pairing(self.sets, paths, self.discovery.is_unused)
        self.samples, self.fields = pairing.mains, {*pairing.fields()}
        others = sorted(about_all.union(pairing.unmatched))
        self.others = [path for path in others if not self.discovery.is_unused(path)]
        self.labels_are_stated = (
            "label_pattern" in options or options.get("label", "folder") != "folder"
        )

    @cached_property
    def layout(self) -> Layout:
        builder, filled = LayoutBuilder(self.main), {*map(folder_of, self.samples)}
        for folder in filled:
            builder.add(Entry(folder + "sample"))
        above = {f[: end + 1] for f in filled for end in range(len(f) - 1) if f[end] == "/"}
        for folder in self.survey.unvisited:  # they are taken to be like their siblings
            if (parent := folder_of(folder[:-1])) in above or (not parent and filled - {""}):
                builder.add(Entry(folder + "sample"))
        stated = any(f"{{{SPLIT}}}" in own[main_field(own)] for own in self.sets)
        splits = self.options.get("splits")
        return builder.layout(False if stated or splits == BY_NAMES else splits)

    @cached_property
    def lists(self) -> list[FileList]:
        return lists_in(self.survey, self.others)

    @cached_property
    def by_class(self) -> dict[str, list[str]]:
        files = defaultdict(list)
        for path in self.samples:
            if name := self.layout.place_of(path).label:
                files[name].append(path)
        return files

    @cached_property
    def _classes_by_name(self) -> dict[str, set[str]]:
        classes = defaultdict(set)
        for name, paths in self.by_class.items():
            for path in paths:
                classes[stem_of(path)].add(name)
        return classes

    def class_of(self, cell: str) -> str | None:
        """Of the sample that a list names, if that is known."""
        *folders, name = id_of(cell).split("/")
        known = [folder for folder in folders if folder in self.layout.labels]
        known = known[:1] or [*self._classes_by_name.get(name, ())]
        return known[0] if len(known) == 1 else None

    @property
    def has_classes(self) -> bool:
        return len(self.layout.labels) > 1

    @property
    def lacks_splits(self) -> bool:
        stated = "splits" in self.options or "{split}" in self.sets[0][self.main]
        return not stated and not self.layout.splits

    def lists_for_unlabelled_splits(self) -> dict[str, list[FileList]]:
        """For each split with no class folders, where others have them: those that go with it."""
        if not self.has_classes or self.labels_are_stated or self.fields & {MASK, BOXES}:
            return {}
        places = {*map(self.layout.place_of, self.samples)}
        splits = {at.split for at in places} - {at.split for at in places if at.label}
        return {
            split: [
                own
                for own in self.lists
                if own.columns and not own.is_submission
                if {split, split_named(split) or split}
                & {split_named(own.path), self.layout.place_of(own.path).split}
            ]
            for split in sorted(filter(None, splits))
        }
