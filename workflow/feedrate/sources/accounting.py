"""Decides how a folder of images or sounds is read, so that nothing in it is left unexplained.

Plain class folders are the reading only if they account for the source. Otherwise its files go with
their annotations, or a table describes them, or the user is asked.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from feedrate.errors import quoted, some
from feedrate.records.fields import MASK, TEXT
from feedrate.records.roles import BOXES
from feedrate.sources.class_folders import are_shards, check_class_folders, check_splits_in_names
from feedrate.sources.findings import Findings
from feedrate.sources.leftovers import check_leftovers
from feedrate.sources.listing import folder_of
from feedrate.sources.pairing.discovery import Discovery
from feedrate.sources.pairing.doubts import refuse_sparse
from feedrate.sources.pairing.lists import HUB_METADATA, FileList, id_of, pattern_for, split_lists
from feedrate.sources.questions import Options, Question
from feedrate.sources.reading import AUDIO
from feedrate.sources.registry import BY_NAMES, PAIRED, plain_kind
from feedrate.sources.splitting import split_named
from feedrate.sources.survey import Survey

_VOC_LISTS = {BOXES: "ImageSets/Main/", MASK: "ImageSets/Segmentation/"}
_CHAPTERS = ".trans.txt"  # LibriSpeech has one in each folder
_CHOICES = 4
_ANNOTATED_CLASSES = 0.7  # with boxes for fewer images, as in ImageNet, the classes may be the task


class Account(NamedTuple):
    kind: str
    discovery: Discovery
    lists: list[str]  # patterns for those to join to the samples
    naming: Container[str] = ()  # all the lists that name samples


def account_for(survey: Survey, main: str, options: Options, may_be_table: bool = True) -> Account:
    """`main` is the field of the samples. Raises a `Question` where there is doubt."""
    found = Findings(survey, main, options)
    naming = {own.path for own in found.lists}
    if "lists" in options:
        return Account(PAIRED, found.discovery, [*options["lists"]], naming)
    paired = bool(found.discovery.sets)
    if may_be_table and not paired and _is_table(found):
        return Account("table", found.discovery, [])
    transcripts = _transcripts(found)
    lists = [*dict.fromkeys([*transcripts, *_split_lists(found), *_label_lists(found)])]
    if not paired and not transcripts:
        check_class_folders(found)
    if found.has_classes and not found.labels_are_stated:
        refuse_sparse(found.discovery.found, main, _ANNOTATED_CLASSES)
    if not lists:
        check_splits_in_names(found)
    check_leftovers(found, lists)
    is_paired = paired or lists or options.get("splits") == BY_NAMES
    return Account(PAIRED if is_paired else plain_kind(main), found.discovery, lists, naming)


def _is_table(found: Findings) -> bool:
    """Whether tables describe the files."""
    survey = found.survey
    if "label_pattern" in found.options or _transcripts(found):
        return False
    for path in filter(HUB_METADATA.search, found.others):
        if path.endswith("parquet") or "file_name" in survey.text(path, 4096):
            return True
    tables = [own for own in found.lists if not own.is_submission]
    telling = [own for own in tables if own.is_json or {*own.columns} - {own.split_column}]
    label = found.options.get("label")
    has_classes = found.has_classes and not are_shards([*found.layout.labels], found.by_class)
    if not telling or label == "folder" or (has_classes and label in (None, "none")):
        return False
    if boxes := next((own for own in telling if own.has_boxes), None):
        raise Question(
            f"{quoted(boxes.path)} lists boxes in a form that feedrate does not read. Export them "
            "for COCO, VOC or YOLO.",
            {"keep each row as text": {"kind": "table"}, "read only the files": found.plain},
        )
    untested = [path for path in found.samples if split_named(folder_of(path)) != "test"]
    rows, files = sum(own.length for own in tables), survey.count(untested)
    if 2 * rows < files or not all(own.is_rows for own in telling):
        answers: dict[str, Options] = {
            f"read {quoted(own.path)}, and the files that it names": own.as_source
            for own in telling[:_CHOICES]
            if own.is_rows
        }
        raise Question(
            f"{some([own.path for own in telling], 3)} may describe its files, but "
            + (f"names about {rows:,} of {files:,}." if 2 * rows < files else "is no table."),
            answers | {"read only the files": found.plain},
        )
    return True


def _transcripts(found: Findings) -> list[str]:
    if found.main != AUDIO or TEXT in found.fields:
        return []
    paths = [own.path for own in found.lists if own.is_transcript]
    if any(path.endswith(_CHAPTERS) for path in paths):
        return [f"**{_CHAPTERS}"]
    return [pattern_for(paths)] if paths else []


def _split_lists(found: Findings) -> list[str]:
    ways = {} if "splits" in found.options else split_lists(found.lists)
    if not found.lacks_splits:  # then they may only add a split
        known = {_usual(split) for split in (*found.layout.splits, "train", "trainval")}
        ways = {
            pattern: own
            for pattern, own in ways.items()
            if "train" in found.layout.splits
            and {_usual(s) for _, s in _splits_given_by(own)} - known
        }
    folders = [folder for field, folder in _VOC_LISTS.items() if field in found.fields]
    ways = {p: own for p, own in ways.items() if any(map(p.__contains__, folders))} or ways
    if len({*map(_splits_given_by, ways.values())}) > 1:
        answers: dict[str, Options] = {
            f"by {quoted(own)}": {"kind": PAIRED, "lists": own} for own in [*ways][:_CHOICES]
        }
        saw = f"its lists split it in {len(ways)} ways."
        raise Question(saw, answers | {"there are no splits, and all is train": {"splits": False}})
    return [*ways][:1]


def _usual(split: str | None) -> str | None:
    return "val" if split in ("valid", "validation", "dev") else split


def _splits_given_by(lists: Sequence[FileList]) -> frozenset[tuple[str, str | None]]:
    return frozenset(
        (id_of(row[own.column]).rpartition("/")[2], own.split_of(row))
        for own in lists
        for row in own.rows
    )


def _label_lists(found: Findings) -> Iterator[str]:
    if found.fields and not found.fields & {MASK, BOXES} and not found.has_classes:
        labelled = [
            own for own in found.lists if own.label_column is not None and not own.is_submission
        ]
        if labelled and all(map(labelled[0].is_like, labelled)) and not found.labels_are_stated:
            yield pattern_for([own.path for own in labelled])
    for lists in found.lists_for_unlabelled_splits().values():
        fit = [own for own in lists if own.class_column(found.layout.labels) is not None]
        yield from (pattern_for([own.path]) for own in fit[:1])
