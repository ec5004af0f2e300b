"""tar files: WebDataset's shards, or folders of pictures or sounds that were packed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from feedrate import limits
from feedrate.console import counted
from feedrate.errors import FeedrateError, quoted, some, unknown
from feedrate.formats.foreign import grouping
from feedrate.formats.foreign.grouping import Looks, is_picture, is_sound, split_name
from feedrate.formats.foreign.members import FILE, Member, members
from feedrate.formats.foreign.tar import INTEGER, LONGEST_LABEL, Rules
from feedrate.records.fields import LABEL
from feedrate.sources.entries import Entry
from feedrate.sources.kinds.shards.survey import NO_LABEL, Survey, read_all
from feedrate.sources.layout import Outline
from feedrate.sources.reading import AUDIO, IMAGE, Incoming, Reading, Skip

_MOST_CLASSES = 1_000_000
_FOLDER, _SHARD = "folder", "shard"  # as the option label
_EACH_ITS_OWN = 20  # more folders than this, with one sample each, are no classes


def read(reading: Reading) -> Iterator[Incoming | Skip]:
    return read_all("tar", reading)


@dataclass
class _Tally:
    """What the files hold under one way of grouping. Only the last file decides which is right."""

    loose: bool
    files: list[tuple[int, str]] = field(default_factory=list)  # samples; webdataset's trouble
    endings: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    together: set[frozenset[str]] = field(default_factory=set)  # pictures and sounds of a sample
    folders: Counter[str] = field(default_factory=Counter)
    repeated: int = 0

    def add(self, listed: list[Member]) -> None:
        samples, _ = grouping.group(listed, self.loose)
        self.files.append((len(samples), grouping.misread_in_order(listed, samples)))
        for key, own in samples:
            self.repeated += (first := re.sub(r"/\.\d+$", "", key)) != key
            if len(self.folders) <= _MOST_CLASSES:
                self.folders[first.rpartition("/")[0]] += 1
            if len(self.endings) <= limits.FIELDS:
                for ending, member in own.items():
                    self.endings[ending].add(split_name(member.name, self.loose)[1])
                if len(own) > 1:
                    self.together.add(frozenset(e for e in own if is_picture(e) or is_sound(e)))


def examine(survey: Survey) -> None:
    given = survey.reading.options.get("label")
    ending = (
        "" if given in (NO_LABEL, _FOLDER, _SHARD) else (given or "cls").lower().removeprefix(".")
    )
    looks, tallies = Looks(), (_Tally(loose=False), _Tally(loose=True))
    texts: Counter[bytes | None] = Counter()  # None for what is too long
    for file, stream in survey.streams():
        listed = []
        for member in members(stream):
            listed.append(member)
            key, own = split_name(member.name)
            if (
                own.lower() == ending != ""
                and member.kind == FILE
                and not grouping.is_hidden_path(grouping.tidy(key))
            ):
                fits = member.size <= LONGEST_LABEL
                text = stream.exactly(member.offset, member.size).strip() if fits else None
                if len(texts) >= _MOST_CLASSES and text not in texts:
                    text = b"0" if text and INTEGER.fullmatch(text) else None
                texts[text] += 1
        if stream.joined:
            reason = f"webdataset reads only the first gzip stream of {quoted(file.path)}"
            file.limits["webdataset"] = reason
        looks.add(listed)
        for tally in tallies[: 1 if looks.counts["beside"] else 2]:
            tally.add(listed)

    tally = tallies[looks.loose]
    if len(tally.endings) > limits.FIELDS:
        raise FeedrateError(
            f"source {quoted(survey.reading.path)} has more than the limit of {limits.FIELDS:,} "
            f"endings, such as {quoted([*tally.endings][-1])}. An ending starts at the first dot."
        )
    for file, (count, trouble) in zip(survey.files, tally.files, strict=True):
        file.records = count
        file.limits |= (
            {"webdataset": f"webdataset {trouble} in {quoted(file.path)}"} if trouble else {}
        )
    if tally.repeated:
        survey.note(
            f"Under a key that came before: {counted(tally.repeated, 'sample')}. Each is kept."
        )
    if given and ending and ending not in tally.endings:
        raise FeedrateError(f"source option label: {unknown('ending', given, tally.endings)}")
    classes = _classes(survey, ending, texts) if ending in tally.endings else None
    label = ending if classes is not None and len(tally.endings) > 1 else ""
    fields = _fields(survey, tally, label)
    folders = {}
    if tally.loose or given == _FOLDER:
        folders = _folders(survey, tally.folders, labelled=given not in (NO_LABEL, _SHARD))
    if given == _FOLDER and not survey.reading.classes:
        raise FeedrateError("source option label: the samples do not lie in class folders.")
    if not (given or label or survey.reading.classes):
        _suggest_labels(survey, tally)
    if tally.loose and looks.counts["sharing"]:
        survey.note("Each image or audio file is a sample, though names match up to the first dot.")
    survey.rules = Rules(tally.loose, fields, label, classes or [], folders, _shards(survey))


def _suggest_labels(survey: Survey, tally: _Tally) -> None:
    if 1 < len(tally.folders) < tally.folders.total():
        survey.note("There are no labels. If the folders inside are classes, set label: folder.")
    elif len(survey.files) > 1 and any(map(is_picture, tally.endings)):
        survey.note("There are no labels. If each file holds one class, set label: shard.")


def _shards(survey: Survey) -> dict[str, int]:
    """ImageNet comes as a tar file for each class."""
    if survey.reading.options.get("label") != _SHARD:
        return {}
    names = {
        file.path: re.sub(r"(?i).*/|\.(tar|tgz)(\.gz)?$", "", file.path) for file in survey.files
    }
    classes = survey.reading.classes = tuple(sorted({*names.values()}))
    reason = "takes labels only from members, and these are the files' names"
    survey.limits |= {"dali": f"DALI {reason}", "webdataset": f"webdataset {reason}"}
    numbers = {name: number for number, name in enumerate(classes)}
    return {str(survey.root / path): numbers[name] for path, name in names.items()}


def _classes(survey: Survey, ending: str, texts: Counter[bytes | None]) -> list[str] | None:
    """No names where the members hold numbers, and None where they are no labels at all."""
    del texts[b""]
    if 2 * sum(n for text, n in texts.items() if text and INTEGER.fullmatch(text)) >= texts.total():
        return []
    names = sorted(text.decode(errors="replace") for text in texts if text)
    if None not in texts and all(name.isprintable() and "\ufffd" not in name for name in names):
        survey.note(
            f"The members {quoted(ending)} hold names, such as {some(names, 2)}: the classes."
        )
        survey.reading.classes = tuple(names)
        survey.limits["dali"] = "DALI cannot number labels that are names"
        return names
    problem = f"members {quoted(ending)} hold neither numbers nor short names"
    if survey.reading.options.get("label"):
        raise FeedrateError(f"source option label: the {problem}. Choose another ending.")
    survey.note(f"There are no labels: the {problem}, and are kept as bytes.")
    return None


def _the_one(tally: _Tally, suits: Callable[[str], bool]) -> set[str]:
    """Endings that stand in for each other, so that no sample has two of them."""
    every = {ending for ending in tally.endings if suits(ending)}
    plain = {ending for ending in every if "." not in ending}
    alike = every if len({ending.rpartition(".")[0] for ending in every}) == 1 else set()
    for endings in (plain, plain & {"jpg", "jpeg"}, alike):
        if endings and all(len(endings & own) <= 1 for own in tally.together):
            return endings
    return set()


def _fields(survey: Survey, tally: _Tally, label: str) -> dict[str, str]:
    roles = {IMAGE: _the_one(tally, is_picture), AUDIO: _the_one(tally, is_sound)}
    fields: dict[str, str] = {}
    for name, endings in (roles | {LABEL: {label} - {""}}).items():
        if endings := endings if name == LABEL else endings - {label}:
            survey.name_field(name, (one for ending in endings for one in tally.endings[ending]))
            fields |= dict.fromkeys(sorted(endings), name)
            survey.expect |= {name: name} if name in roles else {}
    others = [ending for ending in sorted(tally.endings) if ending not in fields]
    if pictures := [*filter(is_picture, others)]:
        one = (
            f"The image is {some(sorted(roles[IMAGE]))}"
            if roles[IMAGE]
            else "No member is the image"
        )
        survey.note(f"{one}. Pictures that are kept as bytes: {some(pictures, 3)}.")
    for ending in others:
        fields[ending] = name = survey.name_field(
            ending,
            tally.endings[ending],
            [LABEL] * (tally.loose or survey.reading.options.get("label") in (_FOLDER, _SHARD)),
        )
        plain = len(ending) <= 32 and re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", ending)
        survey.media[name] = ending if plain else ending.rpartition(".")[2]
    return fields


def _folders(survey: Survey, counts: Counter[str], labelled: bool) -> dict[str, list[Any]]:
    """Split and label as for a folder of images, below the folder that holds them all."""
    if not counts or _EACH_ITS_OWN < len(counts) == counts.total():
        return {}
    levels = zip(*(folder.split("/") for folder in counts), strict=False)
    shared = len([*takewhile(lambda names: len({*names}) == 1, levels)])
    paths = {
        folder: "/".join([*filter(None, folder.split("/")[shared:]), "x"]) for folder in counts
    }
    outline = Outline()
    for path in paths.values():
        outline.add(Entry(path))
        if "/" in path:
            outline.add(Entry(path[:-1]))
    layout = outline.layout(survey.reading.path, survey.reading.options.get("splits"))
    labels = layout.labels if labelled else {}
    survey.reading.notes += layout.notes if labelled else ()
    if labels:
        survey.reading.classes = tuple(labels)
        survey.note(f"Labels come from the folders inside, such as {some([*labels], 2)}.")
        survey.limits["dali"] = "DALI takes labels only from members, and these come from folders"
    if not labels and not layout.has_splits:
        return {}
    return {
        folder: [layout.split_of(path) * layout.has_splits, labels.get(layout.class_of(path) or "")]
        for folder, path in sorted(paths.items())
    }
