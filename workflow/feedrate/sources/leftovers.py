"""Asks before a reading passes over lists or annotations that say something of its samples."""

import re

from feedrate.errors import quoted, some
from feedrate.sources.findings import Findings
from feedrate.sources.listing import extension_of, stem_of
from feedrate.sources.pairing.discovery import NO_COMPANION
from feedrate.sources.pairing.doubts import HOW_TO_PAIR, as_options
from feedrate.sources.pairing.lists import CLASS_FILE, FileList, pattern_for
from feedrate.sources.pairing.patterns import compiled
from feedrate.sources.questions import Options, Question
from feedrate.sources.registry import PAIRED
from feedrate.sources.splitting import other_words, split_named

_ANNOTATION = re.compile(
    r"(?i)anno|label|box|bbx|caption|truth|transcri|keypoint|landmark|struct|prompt|txt\.done"
    r"|(?<![a-z])gt(?![a-z])"
)
_EXTENSIONS = ("xml", "json", "txt", "mat", "csv", "tsv", "yaml", "data")
_TRAINING_LOG = re.compile(r"(?i)\b(epochs?|loss|step)\b")
_FEW, _BYTES_A_CLASS = 10, 200


def check_leftovers(found: Findings, lists: list[str]) -> None:
    """`lists` are the patterns of those that are read."""
    without = as_options(found.sets) if found.discovery.sets else found.plain
    go_on = {"go on without": {**without, "kind": PAIRED, "lists": lists} if lists else without}
    read = [own for own in found.lists if any(compiled(p).fullmatch(own.path) for p in lists)]
    # A document of its own form may be about anything, though it names the samples.
    known = {own.path for own in found.lists if own.columns or own in read}
    others = [
        path
        for path in found.others
        if extension_of(path) in _EXTENSIONS and path not in known
        if not (CLASS_FILE.search(path) and "split" not in path)
        if not re.match("(?i)readme|licen", path)
    ]
    if found.lacks_splits and not any(own.named_split or own.split_column for own in read):
        _check_splits(found, others)
    if "patterns" in found.options:
        return
    _check_lists(found, read, go_on)
    if not found.discovery.sets and not found.labels_are_stated:
        _check_unpaired(found, [path for path in others if not NO_COMPANION.search(path)], go_on)
        _check_annotations(found, others, go_on)


def _check_lists(found: Findings, read: list[FileList], go_on: dict[str, Options]) -> None:
    """Those that name the samples."""
    if found.labels_are_stated:
        return
    unlabelled = found.lists_for_unlabelled_splits().values()
    needed = [own for each in unlabelled if {*read}.isdisjoint(each) for own in each]
    gave_labels = [own for each in unlabelled for own in each if own in read]
    for own in found.lists:
        if own.is_submission or own in gave_labels or (own in read and own.is_transcript):
            continue
        if found.discovery.sets or not found.has_classes:
            says_more = own not in read and own.has_labels_or_prose(found.fields)
        else:
            # Numbers in a class folder, as Tiny ImageNet's boxes, take nothing from the labels.
            only_text = found.layout.place_of(own.path).label is not None
            says_more = own in needed or own.says_more_than_folders(found.class_of, only_text)
        if says_more:
            alike = pattern_for([other.path for other in found.lists if other.is_like(own)])
            table = {"kind": "table", "files": alike}
            answers = {f"read {quoted(alike)}, and the files that it names": table}
            has = "files that pair up"
            if not found.discovery.sets:
                has = f"class folders, such as {some([*found.layout.labels], 3)}"
            saw = f"it has {has}, but {quoted(own.path)} says more about their files."
            raise Question(saw, {**(answers if own.is_rows else {}), **go_on})


def _check_unpaired(found: Findings, others: list[str], go_on: dict[str, Options]) -> None:
    folders = len({path.rpartition("/")[0] for path in others})
    count = found.survey.count(others)
    if len(others) > max(3, 2 * folders) and 2 * count > found.survey.count(found.samples):
        raise Question(
            f"it has about as many files like {quoted(others[len(others) // 2])} as samples, but "
            f"they do not pair up by name. {HOW_TO_PAIR}",
            go_on,
        )


def _unreadable(path: str, what: str, answers: dict[str, Options]) -> Question:
    return Question(
        f"{quoted(path)} may hold its {what}, but in no form that feedrate reads. A CSV with the "
        "columns path, label and split would do as the source.",
        answers,
    )


def _check_splits(found: Findings, others: list[str]) -> None:
    naming = {own.path for own in found.lists}
    for path in (path for path in others if path.count("/") <= 2):
        name = stem_of(path)
        is_held_out = split_named(name) not in (None, "train") and not other_words(name)
        is_named = is_held_out or re.search("(?i)split|setid|partition", name)
        if is_named and (path in naming or _is_about_many(found, path, are_splits=True)):
            raise _unreadable(path, "splits", {"all is train": {"splits": False}})


def _check_annotations(found: Findings, others: list[str], go_on: dict[str, Options]) -> None:
    """Files that name no sample, but may go by their numbers or by a part of their paths."""
    for path in others:
        is_table = extension_of(path) in ("csv", "tsv") and split_named(stem_of(path))
        is_named = _ANNOTATION.search(path.rpartition("/")[2])
        if (is_table or is_named) and _is_about_many(found, path, are_splits=False):
            raise _unreadable(path, "annotations", go_on)


def _is_about_many(found: Findings, path: str, are_splits: bool) -> bool:
    """Whether it is longer than a list of the classes would be. Splits take little room."""
    survey, layout = found.survey, found.layout
    split, size, classes = layout.place_of(path).split, survey.size(path), len(layout.labels)
    samples = survey.count([p for p in found.samples if split in (None, layout.place_of(p).split)])
    if extension_of(path) in ("mat", "json", "xml", "yaml"):
        of_classes = 0 if extension_of(path) == "mat" else _BYTES_A_CLASS * classes
        return size > max(30, *([samples / 20] if are_splits else [samples, of_classes]))
    text = survey.text(path)
    lines = text.count("\n") * size / max(1, len(text))
    enough = max(min(_FEW, samples / 2), samples / 20, 2 * classes + 2)
    return lines >= enough and not _TRAINING_LOG.search(text.partition("\n")[0])
