"""tar files: WebDataset's shards, or folders of pictures or sounds that were packed."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from feedrate import limits
from feedrate.console import counted
from feedrate.containers import tar
from feedrate.containers.records import LONGEST_LABEL
from feedrate.containers.stream import Stream
from feedrate.containers.tar import INTEGER, NameStats, Rules, is_audio, is_image, split_name
from feedrate.containers.tar_headers import FILE, Member, members
from feedrate.errors import FeedrateError, quoted, some, unknown
from feedrate.records.fields import LABEL
from feedrate.sources.kinds.shards.shard_set import MOST_CLASSES, NO_LABEL, ShardSet
from feedrate.sources.layout import LayoutBuilder
from feedrate.sources.listing import Entry
from feedrate.sources.reading import AUDIO, IMAGE

_FOLDER, _SHARD = "folder", "shard"  # as the option label
_MOST_SINGLETON_FOLDERS = 20  # more folders than this, with one sample each, are no classes


@dataclass
class _Stats:
    """What the files hold under one way of grouping. Only the last file decides which is right."""

    loose: bool
    files: list[tuple[int, str]] = field(default_factory=list)  # samples; webdataset's problem
    endings: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    together: set[frozenset[str]] = field(default_factory=set)  # pictures and sounds of a sample
    folders: Counter[str] = field(default_factory=Counter)
    repeated: int = 0

    def add(self, listed: list[Member]) -> None:
        samples, _ = tar.group(listed, self.loose)
        self.files.append((len(samples), tar.misread_in_order(listed, samples)))
        for key, by_ending in samples:
            self.repeated += (first := re.sub(r"/\.\d+$", "", key)) != key
            if len(self.folders) <= MOST_CLASSES:
                self.folders[first.rpartition("/")[0]] += 1
            if len(self.endings) <= limits.FIELDS:
                for ending, member in by_ending.items():
                    self.endings[ending].add(split_name(member.name, self.loose)[1])
                if len(by_ending) > 1:
                    self.together.add(frozenset(e for e in by_ending if is_image(e) or is_audio(e)))


def _list_members(stream: Stream, label_ending: str, texts: Counter[bytes | None]) -> list[Member]:
    """Counts the labels in `texts` on the way, since gzip is slow to go back."""
    listed = []
    for member in members(stream):
        listed.append(member)
        key, ending = split_name(member.name)
        is_label = ending and ending.lower() == label_ending and member.kind == FILE
        if is_label and not tar.is_hidden_path(tar.normalised(key)):
            fits = member.size <= LONGEST_LABEL
            text = stream.exactly(member.offset, member.size).strip() if fits else None
            if len(texts) >= MOST_CLASSES and text not in texts:
                text = b"0" if text and INTEGER.fullmatch(text) else None
            texts[text] += 1
    return listed


def infer_fields(shards: ShardSet) -> None:
    given = shards.reading.options.get("label")
    in_members = given not in (NO_LABEL, _FOLDER, _SHARD)
    ending = (given or "cls").lower().removeprefix(".") if in_members else ""
    names, all_stats = NameStats(), (_Stats(loose=False), _Stats(loose=True))
    texts: Counter[bytes | None] = Counter()  # None for what is too long
    for file, stream in shards.streams():
        listed = _list_members(stream, ending, texts)
        if stream.joined:
            reason = f"webdataset reads only the first gzip stream of {quoted(file.path)}"
            file.unsupported["webdataset"] = reason
        names.add(listed)
        for stats in all_stats[: 1 if names.counts["beside"] else 2]:
            stats.add(listed)

    stats = all_stats[names.loose]
    if len(stats.endings) > limits.FIELDS:
        raise FeedrateError(
            f"source {quoted(shards.reading.path)} has more than the limit of {limits.FIELDS:,} "
            f"endings, such as {quoted([*stats.endings][-1])}. An ending starts at the first dot."
        )
    for file, (count, problem) in zip(shards.files, stats.files, strict=True):
        file.records = count
        if problem:
            file.unsupported["webdataset"] = f"webdataset {problem} in {quoted(file.path)}"
    if stats.repeated:
        shards.note(
            f"Under a key that came before: {counted(stats.repeated, 'sample')}. Each is kept."
        )
    if given and ending and ending not in stats.endings:
        raise FeedrateError(f"source option label: {unknown('ending', given, stats.endings)}")
    classes = _classes(shards, ending, texts) if ending in stats.endings else None
    label = ending if classes is not None and len(stats.endings) > 1 else ""
    fields = _fields(shards, stats, label)
    folders = {}
    if stats.loose or given == _FOLDER:
        folders = _folders(shards, stats.folders, labelled=given not in (NO_LABEL, _SHARD))
    if given == _FOLDER and not shards.reading.classes:
        raise FeedrateError("source option label: the samples do not lie in class folders.")
    if not (given or label or shards.reading.classes):
        _suggest_labels(shards, stats)
    if stats.loose and names.counts["sharing"]:
        shards.note("Each image or audio file is a sample, though names match up to the first dot.")
    shards.rules = Rules(
        loose=stats.loose,
        fields=fields,
        label=label,
        classes=classes or [],
        folders=folders,
        shards=_shard_labels(shards),
    )


def _suggest_labels(shards: ShardSet, stats: _Stats) -> None:
    if 1 < len(stats.folders) < stats.folders.total():
        shards.note("There are no labels. If the folders inside are classes, set label: folder.")
    elif len(shards.files) > 1 and any(map(is_image, stats.endings)):
        shards.note("There are no labels. If each file holds one class, set label: shard.")


def _shard_labels(shards: ShardSet) -> dict[str, int]:
    """ImageNet comes as a tar file for each class."""
    if shards.reading.options.get("label") != _SHARD:
        return {}
    names = {
        file.path: re.sub(r"(?i).*/|\.(tar|tgz|tzst)(\.gz|\.zstd?)?$", "", file.path)
        for file in shards.files
    }
    classes = shards.reading.classes = tuple(sorted({*names.values()}))
    shards.reading.labels_are_names = True
    reason = "takes labels only from members, and these are the files' names"
    shards.unsupported |= {"dali": f"DALI {reason}", "webdataset": f"webdataset {reason}"}
    numbers = {name: number for number, name in enumerate(classes)}
    return {str(shards.root / path): numbers[name] for path, name in names.items()}


def _classes(shards: ShardSet, ending: str, texts: Counter[bytes | None]) -> list[str] | None:
    """No names where the members hold numbers, and None where they are no labels at all."""
    del texts[b""]
    if 2 * sum(n for text, n in texts.items() if text and INTEGER.fullmatch(text)) >= texts.total():
        return []
    if None not in texts and (names := shards.use_as_classes(filter(None, texts))):
        shards.note(
            f"The members {quoted(ending)} hold names, such as {some(names, 2)}: the classes."
        )
        return names
    problem = f"members {quoted(ending)} hold neither numbers nor short names"
    if shards.reading.options.get("label"):
        raise FeedrateError(f"source option label: the {problem}. Choose another ending.")
    shards.note(f"There are no labels: the {problem}, and are kept as bytes.")
    return None


def _alternatives(stats: _Stats, suits: Callable[[str], bool]) -> set[str]:
    """Endings that stand in for each other, so that no sample has two of them."""
    every = {ending for ending in stats.endings if suits(ending)}
    plain = {ending for ending in every if "." not in ending}
    alike = every if len({ending.rpartition(".")[0] for ending in every}) == 1 else set()
    for endings in (plain, plain & {"jpg", "jpeg"}, alike):
        if endings and all(len(endings & in_a_sample) <= 1 for in_a_sample in stats.together):
            return endings
    return set()


def _fields(shards: ShardSet, stats: _Stats, label: str) -> dict[str, str]:
    roles = {IMAGE: _alternatives(stats, is_image), AUDIO: _alternatives(stats, is_audio)}
    fields: dict[str, str] = {}
    for name, endings in (roles | {LABEL: {label} - {""}}).items():
        if endings := endings if name == LABEL else endings - {label}:
            shards.name_field(name, (one for ending in endings for one in stats.endings[ending]))
            fields |= dict.fromkeys(sorted(endings), name)
            if name in roles:
                shards.expect[name] = name
    others = [ending for ending in sorted(stats.endings) if ending not in fields]
    if pictures := [*filter(is_image, others)]:
        endings = roles[IMAGE]
        one = f"The image is {some(sorted(endings))}" if endings else "No member is the image"
        shards.note(f"{one}. Pictures that are kept as bytes: {some(pictures, 3)}.")
    labelled_otherwise = stats.loose or shards.reading.options.get("label") in (_FOLDER, _SHARD)
    taken = [LABEL] if labelled_otherwise else []
    for ending in others:
        fields[ending] = name = shards.name_field(ending, stats.endings[ending], taken)
        plain = len(ending) <= 32 and re.fullmatch(r"[a-z0-9]+(\.[a-z0-9]+)*", ending)
        shards.media[name] = ending if plain else ending.rpartition(".")[2]
    return fields


def _folders(shards: ShardSet, counts: Counter[str], labelled: bool) -> dict[str, list[Any]]:
    """Split and label as for a folder of images, below the folder that holds them all."""
    if not counts or _MOST_SINGLETON_FOLDERS < len(counts) == counts.total():
        return {}
    levels = zip(*(folder.split("/") for folder in counts), strict=False)
    shared = len([*takewhile(lambda names: len({*names}) == 1, levels)])
    paths = {
        folder: "/".join([*filter(None, folder.split("/")[shared:]), "x"]) for folder in counts
    }
    builder = LayoutBuilder()
    for path in paths.values():
        builder.add(Entry(path))
        if "/" in path:
            builder.add(Entry(path[:-1]))
    layout = builder.layout(shards.reading.options.get("splits"))
    labels = layout.labels if labelled else {}
    if labelled:
        shards.reading.notes += layout.notes + layout.class_notes
    if labels:
        shards.reading.classes, shards.reading.labels_are_names = tuple(labels), True
        shards.note(f"Labels come from the folders inside, such as {some([*labels], 2)}.")
        shards.unsupported["dali"] = (
            "DALI takes labels only from members, and these come from folders"
        )
    if not labels and not layout.splits:
        return {}
    places = {folder: layout.place_of(path) for folder, path in sorted(paths.items())}
    return {folder: [at.split or "", labels.get(at.label or "")] for folder, at in places.items()}
