"""`path label` lists, and MXNet's `.lst`."""

import re

from feedrate.sources.cells import (
    EXTENSION,
    is_file_name,
    is_known_column,
    is_number,
    majority,
)
from feedrate.sources.kinds.table.table_file import Cells, Lines, SkippedLine, TableFile
from feedrate.sources.kinds.text_file import TextFile

_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_MXNET = re.compile(rf"\d+\s*\t((?:\s*{_NUMBER} *\t)+)\s*(.+)")
_MXNET_WITH_SPACES = re.compile(r"\d+ +((?:-?\d+\.\d+ +)+|-?\d+ +)(.+)")
_QUOTED = re.compile(r'"([^"]+)"(?:\s+(.*))?')
_NAMED = re.compile(rf"(.+{EXTENSION})(?:\s+(.*))?")
_TWO_NAMED = re.compile(rf"(.{{1,1000}}?{EXTENSION})\s+(.+?{EXTENSION})(?:\s+(.*))?")
_LONGEST = 100_000  # characters in a line that the patterns are tried on
_SENTENCE = 4  # words


def is_mxnet(text: TextFile) -> bool:
    rows = [_mxnet_row(line.strip()) for line in text.head()]
    named = ".lst" in text.path.name.lower()
    return majority(
        [row and (named or ("." in row["label"] and is_file_name(row["path"]))) for row in rows]
    )


def _mxnet_row(line: str) -> Cells | None:
    match = len(line) < _LONGEST and (_MXNET.fullmatch(line) or _MXNET_WITH_SPACES.fullmatch(line))
    return {"path": match[2], "label": " ".join(match[1].split())} if match else None


def open_mxnet(text: TextFile) -> TableFile:
    def lines(_: object) -> Lines:
        bad = SkippedLine("not an index, labels and a path", bad=True)
        return ((number, _mxnet_row(line) or bad) for number, line in text.filled_lines())

    return TableFile(text.path, "MXNet list", lines, ("path", "label"))


def has_columns(text: TextFile) -> bool:
    """Whether a file whose name does not tell is a CSV or TSV table."""
    head = [line.strip() for line in text.head()]
    if any(re.match(r"(?i)sep=.$", line) for line in head[:1]):
        return True
    for line in head[:5]:
        if len(cells := re.split(r"[\t,;]", line)) > 1 and is_known_column(cells[0].strip('" ')):
            return True
    if majority([re.search(rf'{EXTENSION}"? *[,;]|^[^\s,;]+[,;]\S+$', line) for line in head]):
        return True
    tabbed = [line.split("\t")[1:] for line in head]
    return majority([cells and not all(is_number(c.strip()) for c in cells) for cells in tabbed])


def open_lines(text: TextFile) -> TableFile:
    """Each line is a sample of text."""

    def lines(_: object) -> Lines:
        return ((number, {"text": line}) for number, line in text.filled_lines())

    return TableFile(text.path, "text file", lines, ("text",), typed=True)


def open_list(text: TextFile, header: bool | None) -> TableFile:
    head = [line.strip() for line in text.head() if not _is_comment(line.strip())]
    if header is None:
        header = bool(head) and all(map(is_known_column, head[0].split()))
    head = head[1:] if header else head
    pairs = majority([_TWO_NAMED.fullmatch(line) for line in head])
    labelled = majority([len(line.split()) > 1 for line in head])
    rests = [rest for line in head if (rest := _split_line(line, pairs, labelled)[2])]
    wordy = [sum(not is_number(word) for word in rest.split()) >= _SENTENCE for rest in rests]
    columns = ("path", "mask", "caption" if majority(wordy) else "label")

    def lines(_: object) -> Lines:
        at_header = header
        for number, line in text.filled_lines():
            if len(line) > _LONGEST:
                yield number, SkippedLine("too long to be a path and its labels", bad=True)
            elif _is_comment(line):
                yield number, SkippedLine("a comment")
            elif at_header:
                at_header = False
            else:
                cells = zip(columns, _split_line(line, pairs, labelled), strict=True)
                yield number, {column: cell for column, cell in cells if cell}

    return TableFile(text.path, "list", lines, columns if pairs else columns[::2])


def _is_comment(line: str) -> bool:
    """A file's name may start with # too."""
    return line.startswith("#") and (line[1:2].isspace() or not _NAMED.fullmatch(line))


def _split_line(line: str, pairs: bool, labelled: bool) -> tuple[str, str | None, str | None]:
    """The path, a second path, and the rest."""
    if pairs and (match := _TWO_NAMED.fullmatch(line)):
        return match[1], match[2], match[3]
    if match := _QUOTED.fullmatch(line) or _NAMED.fullmatch(line):
        return match[1], None, match[2]
    if not labelled:
        return line, None, None
    words = line.split()
    end = len(words)
    while end > 1 and is_number(words[end - 1]):
        end -= 1
    end = 1 if end == len(words) else end
    return line.rsplit(None, len(words) - end)[0], None, " ".join(words[end:])
