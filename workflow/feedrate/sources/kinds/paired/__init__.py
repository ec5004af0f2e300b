"""Samples whose mask, boxes or text lie in other files, or whose splits or labels lie in lists."""

import os
from collections import Counter
from collections.abc import Iterator

from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some
from feedrate.sources.accounting import account_for
from feedrate.sources.kinds.paired.class_names import read_class_names
from feedrate.sources.kinds.paired.lists import JoinedLists
from feedrate.sources.kinds.paired.records import RecordBuilder
from feedrate.sources.kinds.paired.values import FieldReader
from feedrate.sources.layout import Layout, LayoutBuilder
from feedrate.sources.listing import Entry, folder_of
from feedrate.sources.pairing.discovery import NO_COMPANION, Discovery
from feedrate.sources.pairing.doubts import refuse_strays
from feedrate.sources.pairing.lists import CLASS_FILE
from feedrate.sources.pairing.patterns import IGNORE, Pairing, main_field
from feedrate.sources.reading import AUDIO, IMAGE, VIDEO, Incoming, Reading, Skip, role_by_name
from feedrate.sources.registry import BY_NAMES
from feedrate.sources.survey import Survey, survey_of


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    class_files = [] if reading.path.is_dir() else [_enter_folder_of_yaml(reading)]
    survey = survey_of(reading.path, reading.options.get("files"))
    main = _main_field(reading, survey)
    _, discovery, list_patterns, naming = account_for(
        survey, main, reading.options, may_be_table=False
    )

    paths, others = list[str](), list[str]()
    for entry in reading.entries():
        if entry.skip:
            yield Skip(entry.path, entry.skip, entry.bad and role_by_name(entry.path) == main)
        elif entry.is_file:
            (others if NO_COMPANION.search(entry.path) else paths).append(entry.path)
    pairing = Pairing(discovery.sets or [{main: "{name}.*"}], paths, discovery.is_unused)
    _check_matched(reading, pairing, discovery, main)

    others += pairing.unmatched
    layout = _layout(reading, pairing, main)
    likely = [path for path in others if CLASS_FILE.search(path) and path not in naming]
    fields = FieldReader(reading, pairing, class_files or likely)
    lists = JoinedLists(
        reading, list_patterns, others, pairing.mains, layout, not fields.has_geometry
    )
    if not lists.gives_splits and "splits" not in reading.options:
        lists.add_stated_splits(fields.class_names.splits, others)
    reading.found = _found(discovery, pairing, main, lists)
    reading.notes += discovery.notes + ([] if lists.gives_splits else layout.notes)

    yield from RecordBuilder(reading, pairing, layout, lists, fields).records()
    yield from lists.missing
    used = {*lists.paths, *fields.class_files}
    yield from (Skip(path, "it belongs to no sample") for path in others if path not in used)


def _enter_folder_of_yaml(reading: Reading) -> str:
    """YOLO's data.yaml stands for its `path`, or else its folder. Gives its own path there."""
    file = reading.path
    reading.watch(file)
    stated = file.parent / read_class_names(file).folder
    reading.path = stated.resolve() if stated.is_dir() else file.parent
    return os.path.relpath(file, reading.path)


def _main_field(reading: Reading, survey: Survey) -> str:
    if patterns := reading.options.get("patterns"):
        return main_field(patterns[0])
    counts = Counter(map(role_by_name, survey.paths))
    if counts[VIDEO] and 2 * counts[VIDEO] >= max(counts[IMAGE], 2 * counts[AUDIO] + 1):
        return VIDEO
    return AUDIO if counts[AUDIO] > counts[IMAGE] else IMAGE


def _check_matched(reading: Reading, pairing: Pairing, discovery: Discovery, main: str) -> None:
    stated = reading.options.get("patterns", ())
    for field, pattern in (pair for own in stated for pair in own.items() if pair[0] != IGNORE):
        if not (pairing.mains if field == main else next(pairing.files(field), None)):
            raise FeedrateError(
                f"source {quoted(reading.path)} has no {field} like {quoted(pattern)}. Its files "
                f"are such as {some(pairing.unmatched or pairing.mains, 3)}."
            )
    if not pairing.mains:
        raise FeedrateError(f"source {quoted(reading.path)} holds no images, audio or videos.")
    if discovery.sets and not stated:  # the survey may have passed them by
        strays = [path for path in pairing.unmatched if role_by_name(path) == main]
        strays = [path for path in strays if not discovery.is_unused(path)]
        refuse_strays(discovery.sets, strays, len(strays), len(pairing.mains))


def _layout(reading: Reading, pairing: Pairing, main: str) -> Layout:
    builder = LayoutBuilder(main)
    for folder in {*map(folder_of, pairing.mains)}:
        builder.add(Entry(folder + "sample"))
    by_pattern = pairing.sample(pairing.mains[0]).split is not None
    stated = reading.options.get("splits")
    return builder.layout(False if by_pattern or stated == BY_NAMES else stated)


def _found(discovery: Discovery, pairing: Pairing, main: str, lists: JoinedLists) -> str:
    found = counted(len(pairing.mains), "audio file" if main == AUDIO else main)
    if discovery.name:
        found += f" laid out as {discovery.name}"
    patterns = {
        f: own
        for each in reversed(discovery.sets)
        for f, own in each.items()
        if f not in (main, IGNORE)
    }
    parts = [f"{field} from {quoted(own)}" for field, own in patterns.items()]
    parts += [f"the lists {some(lists.paths, 3)}"] if lists.paths else []
    return f"{found}, with {', '.join(parts)}" if parts else found
