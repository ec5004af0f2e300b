"""The lists and tables that lie among a source's files, and what their first rows say of them."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from functools import cached_property

from feedrate.sequences import spread
from feedrate.sources.cells import (
    EXTENSION,
    LABELS,
    is_file_name,
    is_known_column,
    is_number,
    majority,
    normalised,
)
from feedrate.sources.listing import extension_of, folder_of, stem_of
from feedrate.sources.questions import Options
from feedrate.sources.split_folders import surely_splits
from feedrate.sources.splitting import SPLIT_WORDS, other_words, split_named
from feedrate.sources.survey import Survey

CLASS_FILE = re.compile(
    r"(?i)(^|/)(_?(classes|class_?names|class_?dict|class_?list|labels|label_?map|label_?colou?rs"
    r"|label_class_dict)\.(txt|csv)|[^/]*\.names|_darknet\.labels|[^/]*\.ya?ml)$"
)
HUB_METADATA = re.compile(r"(?i)(^|/)metadata\.(csv|jsonl|parquet)$")
_LIST = re.compile(r"(?i)\.(csv|tsv|tab|txt|f?list|lst|jsonl?|ndjson)(\.gz|\.zstd?)?$|(^|/)text$")
_ABOUT_THE_SOURCE = re.compile(r"(?i)(^|/)(readme|licen[cs]e|\w*(md5|sha\d+|checksum))[^/]*$")
_STARTS_WITH_A_FILE = re.compile(rf"(.+?{EXTENSION})(?:#\d+)?(?:\s+(.*))?", re.S)
_EXTENSION = re.compile(rf"{EXTENSION}(#\d+)?$")
_JSON_VALUE = re.compile(r':\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,}]+))')
_BOX = re.compile(r"[\d.]+(,[\d.]*){1,5}")
_HEAD, _LONGEST_LINE, _MOST_OPENED, _MOST_COLUMNS = 1 << 16, 2000, 60, 20
Row = list[str]


def id_of(cell: str) -> str:
    """A file's path as a list gives it, with no extension."""
    return _EXTENSION.sub("", cell.replace("\\", "/").removeprefix("./"))


def _by_mark(mark: str, line: str) -> Row:
    cells = next(csv.reader([line[:_LONGEST_LINE]], delimiter=mark, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _by_spaces(line: str) -> Row:
    named = _STARTS_WITH_A_FILE.fullmatch(line[:_LONGEST_LINE])
    return [named[1], *(named[2] or "").split()] if named else line.split()


def _by_json(line: str) -> Row:
    return ["".join(value) for value in _JSON_VALUE.findall(line[:_LONGEST_LINE])]


def filled_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]


def _mark_of(lines: Sequence[str]) -> str:
    """What parts the cells of a list with these first lines: "{" for JSON, and "" for spaces."""
    starts = [line[:_LONGEST_LINE] for line in lines[:50]]
    if majority([line.startswith("{") for line in starts]):
        return "{"
    first_cell = rf'("[^"]*"|[^\s,;|]*|[^\t,;|]*?{EXTENSION}) *'
    fit = (m for m in "\t;|," if majority([re.match(f"{first_cell}[{m}]", own) for own in starts]))
    return next(fit, "")


def cells_of(line: str, mark: str) -> Row:
    return _by_json(line) if mark == "{" else _by_mark(mark, line) if mark else _by_spaces(line)


def _words(cells: Sequence[str]) -> int:
    return sum(any(map(str.isalpha, word)) for word in " ".join(cells).split())


@dataclass(eq=False)
class FileList:
    """A file whose rows name samples."""

    path: str
    rows: list[Row]  # the first, without a header
    header: Row
    column: int  # of the samples
    length: int  # about how many rows it has
    mark: str = ""  # between its cells, unless that is a space
    is_rows: bool = True  # or it is a JSON document of some form of its own

    @property
    def is_json(self) -> bool:
        return "json" in self.path.lower().rpartition("/")[2].partition(".")[2]

    @property
    def is_submission(self) -> bool:
        """A competition's example, with made-up labels."""
        return "submission" in self.path.lower().rpartition("/")[2]

    @property
    def as_source(self) -> Options:
        return {"kind": "table", "files": pattern_for([self.path])}

    @cached_property
    def columns(self) -> dict[int, list[str]]:
        """The cells of the other columns, by their place."""
        places = (place for place in range(max(map(len, self.rows))) if place != self.column)
        return {n: [row[n] if n < len(row) else "" for row in self.rows] for n in places}

    @property
    def named_split(self) -> str | None:
        return split_named(self.name)

    @property
    def name(self) -> str:
        """Without its folder and its extensions."""
        return re.sub(r"(?i)\.\w+(\.gz|\.zstd?)?$", "", self.path.rpartition("/")[2])

    @cached_property
    def label_column(self) -> int | None:
        """One that is named like labels, in a list with a row for each sample."""
        named = (n for n, title in enumerate(self.header) if normalised(title) in LABELS)
        is_unique = len({row[self.column] for row in self.rows}) == len(self.rows)
        return next((n for n in named if n in self.columns and is_unique), None)

    @cached_property
    def split_column(self) -> int | None:
        fit = (n for n, cells in self.columns.items() if {*map(str.lower, cells)} <= {*SPLIT_WORDS})
        return next(fit, None)

    def split_of(self, row: Row) -> str | None:
        if self.split_column is None:
            return self.named_split
        return SPLIT_WORDS.get(cell := row[self.split_column].lower(), cell)

    def class_column(self, classes: Collection[str]) -> int | None:
        """The one column that holds the names of these classes."""
        fit = [n for n, cells in self.columns.items() if all(class_in(c, classes) for c in cells)]
        named = [n for n in fit if re.search("(?i)class|label", "".join(self.header[n : n + 1]))]
        return (named or fit)[0] if len(named or fit) == 1 else None

    @property
    def is_transcript(self) -> bool:
        """Whether each line is an id and some words, as in LibriSpeech and Kaldi."""
        if self.header or self.column or self.is_json:
            return False
        words = [_words(row[1:]) for row in self.rows]
        is_text = extension_of(self.path) in ("txt", "") or self.mark == "|"
        return (
            is_text
            and majority(words)
            and (majority([n > 1 for n in words]) or ".trans." in self.path)
        )

    def transcript(self, line: str) -> str:
        """LJSpeech has two forms of each, and others have a speaker's number before it."""
        if not self.mark:
            return "".join(line.split(None, 1)[1:])
        cells = line.split(self.mark, -1 if self.mark in "|\t" else 1)[1:] or [""]
        return next((cell for cell in cells if any(map(str.isalpha, cell))), cells[-1]).strip()

    def has_labels_or_prose(self, fields: Collection[str]) -> bool:
        """That these fields of the samples do not hold already."""
        if "boxes" in fields and re.search("(?i)x_?min|bbox|left", " ".join(self.header)):
            return False
        others = (cells for cells in self.columns.values() if not all(map(is_file_name, cells)))
        has_prose = any(majority([_words([cell]) > 2 for cell in cells]) for cells in others)
        return self.label_column is not None or (has_prose and "text" not in fields)

    @property
    def may_number_classes(self) -> bool:
        """As `0 road` does, beside a file 0.jpg."""
        is_numbered = all(row[self.column].isdigit() for row in self.rows)
        is_unique = len({(*row[1:],) for row in self.rows}) == len(self.rows)
        return bool(CLASS_FILE.search(self.path)) and is_numbered and is_unique

    @property
    def has_boxes(self) -> bool:
        """As in `a.jpg 4,5,20,25,0 9,9,30,30,1`."""
        return majority([_BOX.fullmatch(row[-1]) for row in self.rows])

    def is_like(self, other: "FileList") -> bool:
        """Whether they are one table's parts, for several splits or folders."""
        names = [[*filter(None, other_words(own.path.rpartition("/")[2]))] for own in (self, other)]
        return names[0] == names[1] and self.header[:1] == other.header[:1]

    def says_more_than_folders(
        self, class_of: Callable[[str], str | None], only_text: bool
    ) -> bool:
        """Whether a column is neither settled by each file's class, nor the row's number."""
        if not self.is_rows:
            return not only_text and not self.named_split
        classes = [class_of(row[self.column]) for row in self.rows]
        for place, cells in self.columns.items():
            known = {(name, cell) for name, cell in zip(classes, cells, strict=True) if name}
            counts_rows = all(map(str.isdigit, cells)) and len({*cells}) == len(cells)
            if counts_rows or place == self.split_column or all(map(is_file_name, cells)):
                continue
            if only_text and all(map(is_number, filter(None, cells))):
                continue
            folders, values = (len({pair[side] for pair in known}) for side in (0, 1))
            # Folders of patients may each have one label, and yet be no classes.
            if len(known) > folders or (place == self.label_column and 1 < values < folders):
                return True
        return False


def class_in(cell: str, classes: Collection[str]) -> str | None:
    """ImageNet's solutions have a box after the class."""
    first = cell.partition(" ")[0]
    return cell if cell in classes else first if first in classes and not first.isdigit() else None


def _json_document(path: str, text: str, size: int, names: Container[str]) -> FileList | None:
    strings = re.findall(r'"([^"\n]*)"', text)
    rows = [[cell] for cell in strings if stem_of(cell) in names and not cell.isdigit()]
    is_rows = bool(re.match(rf'\s*(\[|\{{\s*"[^"]+{EXTENSION}"\s*:)', text))
    return (
        FileList(path, rows, [], 0, len(rows) * size // len(text), "", is_rows)
        if rows[1:]
        else None
    )


def _names_files(cells: list[str], names: Container[str], may_count: bool, is_part: bool) -> bool:
    """`may_count` lets bare numbers be names, and `is_part` says that `names` may lack many."""
    found = [cell for cell in cells if id_of(cell).rpartition("/")[2] in names]
    if 2 * len(found) > len(cells):
        return not all(map(str.isdigit, found)) or (may_count and len({*cells}) == len(cells))
    media = [
        is_file_name(cell) and extension_of(cell) not in ("txt", "json", "xml") for cell in cells
    ]
    return majority(media) and (bool(found) or is_part)


def file_list(path: str, text: str, size: int, names: Container[str]) -> FileList | None:
    """From a file's start and its size. None unless it names files. `names` are their stems."""
    lines = filled_lines(text)
    is_lines = len(lines) > 1 and all(line[0] == "{" for line in lines)
    if re.search(r"(?i)\.json(\.\w+)?$", path) and not is_lines:
        return _json_document(path, text, size, names)
    is_part = size > len(text.encode())
    lines = lines[:-1] if is_part and len(lines) > 1 else lines
    mark, header = _mark_of(lines), list[str]()
    rows = [row for line in lines if (row := cells_of(line, mark))]
    if len(rows) > 1 and not any(map(is_file_name, first := rows[0])) and lines[0][0] != "{":
        is_header = first[0] not in names and (len(first) > 1 or is_known_column(first[0]))
        header = rows.pop(0) if is_header and not any(map(is_number, first)) else []
    for column in range(min(_MOST_COLUMNS, max(map(len, rows), default=0))):
        cells = [row[column] if column < len(row) else "" for row in rows]
        if _names_files(cells, names, may_count=not column, is_part=is_part):
            length = len(rows) * size // len(text.encode()) if is_part else len(rows)
            return FileList(
                path, [row for row in rows if column < len(row)], header, column, length, mark
            )
    return None


def lists_in(survey: Survey, paths: Sequence[str]) -> list[FileList]:
    """Of these files, or of some from all over them, those that name the source's samples."""
    sorts = defaultdict(list)
    for path in paths:
        if _LIST.search(path) and not _ABOUT_THE_SOURCE.search(path):
            # VOC has a list for each class and split, beside those for the splits alone.
            is_split = bool(split_named(stem_of(path))) and not other_words(stem_of(path))
            sorts[is_split, path.count("/") > 1].append(path)
    found = []
    for path in sorted(path for alike in sorts.values() for path in spread(alike, _MOST_OPENED)):
        names = survey.stems
        if "ImageSets/" in path:  # they may name whole folders, as the videos of DAVIS
            names = names | survey.folder_names
        found.append(file_list(path, survey.text(path, _HEAD), survey.size(path), names))
    return [own for own in found if own and not own.may_number_classes]


def split_lists(lists: Sequence[FileList]) -> dict[str, list[FileList]]:
    """Each way in which the lists give splits, by a pattern for its files."""
    ways: defaultdict[str, list[FileList]] = defaultdict(list)
    lists = [own for own in lists if not own.is_json]
    sure = surely_splits([own.name for own in lists])
    # VOC has lists for each class too, as cat_val.txt.
    plain = {name for name in sure if not other_words(name)}
    for own in lists:
        if own.split_column is not None:
            ways[own.path].append(own)
        elif own.name in (plain or sure) and own.named_split:
            # VOC 2007 and 2012 each have this folder, for images of their own.
            folder = re.sub(r"^.+/(?=ImageSets/)", "", folder_of(own.path))
            ways[str((folder, other_words(own.name), re.findall(r"\d", own.name)))].append(own)
    for alike in ways.values():
        splits = {own.named_split for own in alike}
        if "train" in splits and splits & {"val", "valid", "validation"}:
            alike[:] = [own for own in alike if own.named_split != "trainval"]
    return {
        pattern_for([own.path for own in alike]): alike
        for alike in ways.values()
        if alike[0].split_column is not None or any(own.named_split != "train" for own in alike)
    }


def pattern_for(paths: Sequence[str]) -> str:
    """For the options `files` and `lists`."""
    paths = [re.sub(r"[{},*\[]", "?", path) for path in paths]
    shared = folder_of(paths[0]) if len({*map(folder_of, paths)}) == 1 else ""
    names = [path.removeprefix(shared) for path in paths]
    return shared + (f"{{{','.join(names)}}}" if names[1:] else names[0])
