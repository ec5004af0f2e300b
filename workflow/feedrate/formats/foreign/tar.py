"""The records of a user's tar file."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

from feedrate import limits
from feedrate.errors import BadSample, quoted
from feedrate.formats.foreign.found import Found, Parse, Piece, Unread
from feedrate.formats.foreign.grouping import Sample, group, tidy
from feedrate.formats.foreign.members import BLOCK, Member, is_header, members
from feedrate.formats.foreign.stream import Stream
from feedrate.records.fields import LABEL, Field

LONGEST_LABEL = 256
INTEGER = re.compile(rb"[+-]?[0-9]{1,18}")


@dataclass(frozen=True)
class Rules:
    loose: bool
    fields: dict[str, str]  # by ending, in lower case
    label: str = ""  # its ending
    classes: list[str] = field(default_factory=list)  # where that member holds a name
    folders: dict[str, list[Any]] = field(default_factory=dict)  # each one's split and label
    shards: dict[str, int] = field(default_factory=dict)  # labels, where each file is a class

    @cached_property
    def _numbers(self) -> dict[bytes, int]:
        return {name.encode(): number for number, name in enumerate(self.classes)}

    def label_in(self, data: bytes) -> int | None:
        if not (text := data.strip()):
            return None
        if text in self._numbers:
            return self._numbers[text]
        if self.classes or not INTEGER.fullmatch(text):
            raise BadSample(f"its label is {quoted(text[:40].decode(errors='replace'))}, no number")
        return int(text)

    def folder_of(self, key: str) -> list[Any]:
        return self.folders.get(re.sub(r"/\.\d+$", "", key).rpartition("/")[0], ["", None])


def is_start(head: bytes) -> bool:
    return is_header(head) or head[:BLOCK] == bytes(BLOCK)


def records(stream: Stream, rules: Rules) -> Iterator[Found | Unread]:
    samples, unread = group([*members(stream)], rules.loose)
    yield from unread
    label = rules.shards.get(stream.name)
    offsets = (m.offset for sample in samples for m in sorted(sample.members.values(), key=_offset))
    with ExitStack() as stack:
        # Going to and fro in gzip would inflate much of the file for each sample.
        if stream.compression and any(later < one for one, later in pairwise(offsets)):
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="feedrate-"))
            stream.seek(0)
            copy.writelines(iter(partial(stream.read, 1 << 20), b""))
            copy.flush()
            stream = stack.enter_context(Stream(copy.name, is_start))
        for sample in samples:
            start, split = (
                min(map(_offset, sample.members.values())),
                rules.folder_of(sample.key)[0],
            )
            yield Found(
                f"/{sample.key}", start, partial(_values, stream, rules, sample, label), split
            )


def _offset(member: Member) -> int:
    return member.offset


def _values(stream: Stream, rules: Rules, sample: Sample, stated: int | None) -> dict[str, Any]:
    limits.check_sample(sum(member.size for member in sample.members.values()))
    values: dict[str, Any] = {}
    for ending, (_, _, offset, size, *_) in sample.members.items():
        if ending not in rules.fields:
            raise stream.error(f"it has changed: the ending {quoted(ending)} is new")
        values[rules.fields[ending]] = Piece(offset, size, partial(stream.exactly, offset, size))
    if label := sample.members.get(rules.label):
        if label.size > LONGEST_LABEL:
            raise BadSample(f"its label has {label.size:,} bytes")
        values[LABEL] = rules.label_in(values[LABEL].read())
    elif stated is not None:
        values[LABEL] = stated
    elif rules.folders:
        values[LABEL] = rules.folder_of(sample.key)[1]
    return values


def dali_index(samples: Sequence[Iterable[tuple[str, Member]]]) -> bytes:
    """From the name that each member is to have as a component. DALI splits lines at blanks."""
    lines = [f"v1.2 {len(samples)}"]
    for sample in samples:
        names = ((ext, m, re.sub(r"\s", "_", m.name, flags=re.ASCII)) for ext, m in sample)
        lines.append(" ".join(f"{ext} {m.offset} {m.size} {name}" for ext, m, name in names))
    return "\n".join([*lines, ""]).encode(errors="surrogateescape")


def parser(rules: Rules, fields: Sequence[Field], path: str) -> Parse:
    endings = [[e for e, name in rules.fields.items() if name == f.name] for f in fields]

    def parse_loose(sample: dict[str, Any]) -> tuple[list[bytes | None], int]:
        found = {key.rpartition(".")[2]: data for key, data in sample.items()}
        label = rules.folder_of(tidy(sample["__key__"]))[1]
        payloads = [next((found[e] for e in own if e in found), None) for own in endings]
        return payloads, -1 if label is None else label

    def parse(sample: dict[str, Any]) -> tuple[list[bytes | None], int]:
        payloads = [
            sample.get(own[0])
            if len(own) == 1
            else next((sample[e] for e in own if e in sample), None)
            for own in endings
        ]
        label = rules.label_in(sample[rules.label]) if rules.label in sample else None
        if rules.folders:
            label = rules.folder_of(tidy(sample["__key__"]))[1]
        return payloads, -1 if label is None else label

    return parse_loose if rules.loose else parse
