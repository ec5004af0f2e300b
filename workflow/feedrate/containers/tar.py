"""Makes samples of the members of a user's tar file, and records of the samples."""

import posixpath
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from feedrate import limits
from feedrate.containers.hidden_files import HIDDEN_FILE, is_hidden
from feedrate.containers.records import LONGEST_LABEL, ByteRange, Container, Ignored, ShardRecord
from feedrate.containers.stream import Stream
from feedrate.containers.tar_headers import (
    BLOCK,
    FILE,
    HARD_LINK,
    SPECIAL,
    SYMBOLIC_LINK,
    Member,
    is_header,
    members,
)
from feedrate.errors import BadSample, quoted
from feedrate.media import audio, images
from feedrate.records.fields import LABEL

_UNDECODED = (".heic", ".heif", ".jxl")
_LINKS_FOLLOWED = 16
INTEGER = re.compile(rb"[+-]?[0-9]{1,18}")


class Sample(NamedTuple):
    key: str
    members: dict[str, Member]  # by ending, in lower case. A link has its target's place.

    @property
    def offsets(self) -> list[int]:
        return sorted(member.offset for member in self.members.values())


def is_image(name: str) -> bool:
    return images.named_like_image(f"x.{name}") and not f".{name}".lower().endswith(_UNDECODED)


def is_audio(name: str) -> bool:
    return audio.named_like_audio(f"x.{name}")


def normalised(name: str) -> str:
    return posixpath.normpath(name).lstrip("/")


def split_name(name: str, loose: bool = False) -> tuple[str, str]:
    """The key and the ending. WebDataset cuts at the first dot after the last slash."""
    dot = name.rfind(".") if loose else name.find(".", name.rfind("/") + 1)
    return (name[:dot], name[dot + 1 :]) if dot > name.rfind("/") else (name, "")


def is_hidden_path(name: str) -> bool:
    return any(is_hidden(part) for part in name.split("/") if part != "..")


@dataclass
class NameStats:
    """Whether tar files hold WebDataset's samples, or are folders of files that were packed."""

    counts: Counter[str] = field(default_factory=Counter)
    folders: set[str] = field(default_factory=set)
    middles: set[str] = field(default_factory=set)  # such as "left" in "7.left.jpg"

    def add(self, members: Iterable[Member]) -> None:
        keys: Counter[str] = Counter()
        others, middles = [], set()
        for name in {normalised(member.name) for member in members}:
            key, ending = split_name(name)
            if ending and not is_hidden_path(name):
                if is_image(ending) or is_audio(ending):
                    keys[key] += 1
                    middles.add(ending.rpartition(".")[0])
                else:
                    others.append(key)
        folders = {key.rpartition("/")[0] for key in keys}
        self.counts.update(
            media=keys.total(),
            keys=len(keys),
            folders=len(folders),
            middles=len(middles),
            sharing=sum(count for count in keys.values() if count > 1),
            others=len(others),
            beside=sum(key in keys for key in others),
            numbered=sum(bool(re.search(r"\d[^/]*$", key)) for key in keys),
            counting=any(re.search(r"\d", middle) for middle in middles),
        )
        self.folders |= {*sorted(folders)[:2]}
        self.middles |= {*sorted(middles)[:2]}

    @property
    def loose(self) -> bool:
        """Whether each picture or sound is a sample, whatever dots its name has."""
        n = self.counts
        if not n["media"] or n["beside"] or n["others"] > n["media"] / 2 + 1:
            return False
        if n["sharing"] <= n["media"] / 2:
            return len(self.folders) > 1 or len(self.middles) > 1
        # "cat.1.jpg" and "cat.2.jpg" are two samples; "17.f1.jpg" and "17.f2.jpg" are one.
        enough = (2 if n["numbered"] == n["keys"] else 3) * n["folders"]
        return bool(n["counting"]) and (n["keys"] < enough or 2 * n["middles"] > n["media"])


def _with_links_resolved(members: Sequence[Member]) -> list[Member]:
    """A link whose target is no file of this archive gets an offset of -1."""
    known: dict[str, Member] = {}
    found = []
    for member in members:
        if member.kind == HARD_LINK and (first := known.get(normalised(member.link))):
            member = first._replace(name=member.name, simple=False)
        known[normalised(member.name)] = member
        found.append(member)
    for number, member in enumerate(found):
        target: Member | None = member
        for _ in range(_LINKS_FOLLOWED):
            if not target or target.kind != SYMBOLIC_LINK:
                break
            path = posixpath.join(posixpath.dirname(target.name), target.link)
            target = None if target.link.startswith("/") else known.get(normalised(path))
        if member.kind not in (FILE, SPECIAL):
            place = (target.offset, target.size) if target and target.kind == FILE else (-1, 0)
            found[number] = member._replace(offset=place[0], size=place[1], simple=False)
    return found


def group(members: Sequence[Member], loose: bool) -> tuple[list[Sample], list[Ignored]]:
    """The samples, in the order of their first members, and all that is in none of them."""
    by_key: defaultdict[str, dict[str, list[tuple[int, Member]]]] = defaultdict(dict)
    ignored = []
    for position, member in enumerate(_with_links_resolved(members)):
        key, ending = split_name(name := normalised(member.name), loose)
        if is_hidden_path(name):
            reason = HIDDEN_FILE
        elif member.kind == SPECIAL:
            reason = "not a regular file"
        elif not ending:
            reason = "its name has no ending, so it is part of no sample"
        elif loose and not (is_image(ending) or is_audio(ending)):
            reason = "not an image or audio"
        else:
            by_key[name if loose else key].setdefault(ending.lower(), []).append((position, member))
            continue
        ignored.append(Ignored(f"/{name}", reason))

    samples = []
    for key, endings in by_key.items():
        if len({*map(len, endings.values())}) > 1:  # some members again, but not whole samples
            for repeats in endings.values():
                reason = "a later member has the same name, and is read in its place"
                ignored += (
                    Ignored(f"/{normalised(m.name)}", reason, bad=True) for _, m in repeats[:-1]
                )
                del repeats[:-1]
        for count, placed in enumerate(zip(*endings.values(), strict=True), 1):
            name = key if count == 1 else f"{key}/.{count}"  # no other key has a hidden part
            if dead := next((member for _, member in placed if member.offset < 0), None):
                reason = f"{quoted(dead.name)} links to {quoted(dead.link)}, which is no file in it"
                ignored.append(Ignored(f"/{name}", reason, bad=True))
            else:
                by_ending = dict(zip(endings, (member for _, member in placed), strict=True))
                samples.append((min(placed)[0], Sample(name, by_ending)))
    return [sample for _, sample in sorted(samples, key=lambda pair: pair[0])], ignored


def misread_in_order(members: Sequence[Member], samples: Sequence[Sample]) -> str:
    """Why a reader that takes each run of members with one key would not get these samples."""
    used = {member.name for sample in samples for member in sample.members.values()}
    for member in members:
        name = quoted(member.name)
        if member.name not in used:
            if member.kind == FILE and re.search(r"[^.]\.[^/]*$", member.name):
                return f"would take {name} for a sample or a part of one"
        elif member.kind != FILE:
            return f"passes over links, such as {name}"
        elif member.appended:
            return f"stops at the end mark before {name}"
        elif re.match(r"__[^/]*__(/|$)", member.name):
            return f"passes over names like {name}"
    runs = groupby((m for m in members if m.name in used), lambda m: split_name(m.name)[0])
    for sample, (_, run) in zip(samples, runs, strict=False):
        found, wanted = {member.offset for member in run}, sample.members.values()
        if missed := [member for member in wanted if member.offset not in found]:
            return f"needs a sample's members side by side, and {quoted(missed[0].name)} is not"
        if len(found) > len(wanted):
            return f"would join {quoted(sample.key)} with the next sample, by their names"
    return ""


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


def records(stream: Stream, rules: Rules) -> Iterator[ShardRecord | Ignored]:
    samples, ignored = group([*members(stream)], rules.loose)
    yield from ignored
    label = rules.shards.get(stream.name)
    offsets = (offset for sample in samples for offset in sample.offsets)
    with ExitStack() as stack:
        # Seeking back and forth in gzip would inflate much of the file for each sample.
        if stream.compression and any(later < one for one, later in pairwise(offsets)):
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="feedrate-"))
            stream.seek(0)
            copy.writelines(iter(partial(stream.read, 1 << 20), b""))
            copy.flush()
            stream = stack.enter_context(Stream(copy.name, is_start))
        for sample in samples:
            start = sample.offsets[0]
            values = partial(_sample_values, stream, rules, sample, label)
            yield ShardRecord(f"/{sample.key}", start, values, rules.folder_of(sample.key)[0])


def _sample_values(
    stream: Stream, rules: Rules, sample: Sample, stated: int | None
) -> dict[str, Any]:
    limits.check_sample(sum(member.size for member in sample.members.values()))
    values: dict[str, Any] = {}
    for ending, (_, _, offset, size, *_) in sample.members.items():
        if ending not in rules.fields:
            raise stream.error(f"it has changed: the ending {quoted(ending)} is new")
        values[rules.fields[ending]] = ByteRange(
            offset, size, partial(stream.exactly, offset, size)
        )
    if label := sample.members.get(rules.label):
        if label.size > LONGEST_LABEL:
            raise BadSample(f"its label has {label.size:,} bytes")
        values[LABEL] = rules.label_in(values[LABEL].read())
    elif stated is not None:
        values[LABEL] = stated
    elif rules.folders:
        values[LABEL] = rules.folder_of(sample.key)[1]
    return values


CONTAINER = Container("tar", Rules, is_start, records)
