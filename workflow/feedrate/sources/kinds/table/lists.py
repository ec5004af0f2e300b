"""`path label` lists, and MXNet's `.lst`."""

import re

from feedrate.sources.kinds.table.numbers import is_number
from feedrate.sources.kinds.table.sheet import Aside, Cells, Lines, Sheet
from feedrate.sources.kinds.table.text import Text
from feedrate.sources.kinds.table.words import EXTENSION, is_file_name, is_known, most

_NUMBER = r"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_MXNET = re.compile(rf"\d+\s*\t((?:\s*{_NUMBER} *\t)+)\s*(.+)")
_MXNET_WITH_SPACES = re.compile(r"\d+ +((?:-?\d+\.\d+ +)+|-?\d+ +)(.+)")
_QUOTED = re.compile(r'"([^"]+)"(?:\s+(.*))?')
_NAMED = re.compile(rf"(.+{EXTENSION})(?:\s+(.*))?")
_TWO_NAMED = re.compile(rf"(.{{1,1000}}?{EXTENSION})\s+(.+?{EXTENSION})(?:\s+(.*))?")
_LONGEST = 100_000  # characters in a line that the patterns are tried on
_SENTENCE = 4  # words


def is_mxnet(text: Text) -> bool:
    rows = [_mxnet_row(line.strip()) for line in text.head()]
    named = ".lst" in text.path.name.lower()
    return most(
        [row and (named or ("." in row["label"] and is_file_name(row["path"]))) for row in rows]
    )


def _mxnet_row(line: str) -> Cells | None:
    match = len(line) < _LONGEST and (_MXNET.fullmatch(line) or _MXNET_WITH_SPACES.fullmatch(line))
    return {"path": match[2], "label": " ".join(match[1].split())} if match else None


def open_mxnet(text: Text) -> Sheet:
    def lines(_: object) -> Lines:
        for number, line in enumerate(text.lines(), 1):
            if line := line.strip():
                yield number, _mxnet_row(line) or Aside("not an index, labels and a path", True)

    return Sheet(text.path, "MXNet list", lines, ("path", "label"))


def has_columns(text: Text) -> bool:
    """Whether a file whose name does not tell is a CSV or TSV table."""
    head = [line.strip() for line in text.head()]
    if any(re.match(r"(?i)sep=.$", line) for line in head[:1]):
        return True
    for line in head[:5]:
        if len(cells := re.split(r"[\t,;]", line)) > 1 and is_known(cells[0].strip('" ')):
            return True
    if most([re.search(rf'{EXTENSION}"? *[,;]|^[^\s,;]+[,;]\S+$', line) for line in head]):
        return True
    tabbed = [line.split("\t")[1:] for line in head]
    return most([cells and not all(is_number(c.strip()) for c in cells) for cells in tabbed])


def open_lines(text: Text) -> Sheet:
    """Each line is a sample of text."""

    def lines(_: object) -> Lines:
        numbered = enumerate(text.lines(), 1)
        return ((number, {"text": line.strip()}) for number, line in numbered if line.strip())

    return Sheet(text.path, "text file", lines, ("text",), typed=True)


def open_list(text: Text, header: bool | None) -> Sheet:
    head = [line.strip() for line in text.head() if not _is_comment(line.strip())]
    if header is None:
        header = bool(head) and all(map(is_known, head[0].split()))
    head = head[header:]
    pairs = most([_TWO_NAMED.fullmatch(line) for line in head])
    labelled = most([len(line.split()) > 1 for line in head])
    rests = [rest for line in head if (rest := _parted(line, pairs, labelled)[2])]
    wordy = [sum(not is_number(word) for word in rest.split()) >= _SENTENCE for rest in rests]
    columns = ("path", "mask", "caption" if most(wordy) else "label")

    def lines(_: object) -> Lines:
        waiting = header
        for number, line in enumerate(text.lines(), 1):
            if not (line := line.strip()):
                continue
            if len(line) > _LONGEST:
                yield number, Aside("too long to be a path and its labels", bad=True)
            elif _is_comment(line):
                yield number, Aside("a comment")
            elif waiting:
                waiting = False
            else:
                cells = zip(columns, _parted(line, pairs, labelled), strict=True)
                yield number, {column: cell for column, cell in cells if cell}

    return Sheet(text.path, "list", lines, columns if pairs else columns[::2])


def _is_comment(line: str) -> bool:
    """A file's name may start with # too."""
    return line.startswith("#") and (line[1:2].isspace() or not _NAMED.fullmatch(line))


def _parted(line: str, pairs: bool, labelled: bool) -> tuple[str, str | None, str | None]:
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
