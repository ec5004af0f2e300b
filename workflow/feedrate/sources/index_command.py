"""`feedrate index`: the indices that DALI, wids, `tfrecord` and MXNet need, beside the shards."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from feedrate.console import counted
from feedrate.containers import fast_scan, recordio
from feedrate.containers.detection import CONTAINERS, is_shard, open_as, starts_like
from feedrate.containers.indices import combined_index, tar_index, tfrecord_index, wids_index
from feedrate.containers.recordio import dali_misreads
from feedrate.containers.stream import Stream
from feedrate.containers.tar import NameStats, group, misread_in_order, split_name
from feedrate.containers.tar_headers import members
from feedrate.durable import store
from feedrate.errors import FeedrateError, describe, quoted, some
from feedrate.media import signatures
from feedrate.sources.listing import walk
from feedrate.sources.splitting import splits_of

Line = tuple[str, bool]  # for the user, and whether it tells of a problem
_ENDINGS = (".tar", ".tfrecord", ".tfrecords", ".tfrec", ".record", ".rec")


@dataclass
class ShardIndex:
    count: int
    size: int
    starts: list[int] = field(default_factory=list)
    advice: str = ""
    obstacle: str = ""  # to an index of several files


def _with_ext(endings: Iterable[str]) -> str:
    spellings = defaultdict(set)
    for ending in endings:
        spellings[ending.lower()].add(ending)
    return f", with ext {some([';'.join(sorted(variants)) for variants in spellings.values()])}"


def _tar(stream: Stream) -> tuple[bytes, ShardIndex]:
    if index := fast_scan.tar_index(stream):
        return index.data, ShardIndex(
            index.samples, stream.stored_size, [], _with_ext(index.endings)
        )
    listed, stats = [*members(stream)], NameStats()
    stats.add(listed)
    samples, ignored = group(listed, stats.loose)
    if bad := next((one for one in ignored if one.bad), None):
        raise stream.error(f"DALI would misread {quoted(bad.name[1:])}: {bad.reason}.")
    lines = [[(split_name(m.name, stats.loose)[1], m) for m in s.members.values()] for s in samples]
    for ending, member in (component for line in lines for component in line):
        if re.search(r"[\s;]", ending, re.ASCII):
            raise stream.error(
                f'DALI would misread {quoted(member.name)}: its ending has a blank or a ";".'
            )
    found = ShardIndex(len(samples), stream.stored_size)
    found.advice = _with_ext(ending for line in lines for ending, _ in line)
    if ignored:
        found.advice += f"; left out: {some([one.name[1:] for one in ignored], 3)}"
    names = {member.name for member in listed}
    used = {member.name for line in lines for _, member in line}
    if reason := misread_in_order(listed, samples):
        found.obstacle = f"wids {reason}"
    elif odd := [m.name for m in listed if not m.simple or (m.name not in used and "." in m.name)]:
        found.obstacle = f"wids would misread the name {quoted(odd[0])}"
    elif len(names) < len(listed):
        found.obstacle = "wids drops members whose names come again"
    return tar_index(lines), found


def _tfrecord(stream: Stream) -> tuple[bytes, ShardIndex]:
    index = tfrecord_index(stream)
    return index, ShardIndex(index.count(b"\n"), stream.stored_size)


def _recordio(stream: Stream) -> tuple[bytes, ShardIndex]:
    found, ids = ShardIndex(0, stream.stored_size), []
    for record in recordio.record_heads(stream):
        found.starts.append(record.start)
        if header := recordio.header_of(record.head):
            ids.append(header.id)
        if not found.obstacle and (reason := dali_misreads(record)):
            found.obstacle = f"DALI would misread {quoted(stream.name)}: {reason}"
            found.advice = f", for MXNet only: {reason}"
    found.count = len(found.starts)
    # MXNet's im2rec files each record under its id.
    keys = ids if len({*ids}) == found.count else range(found.count)
    return b"".join(b"%d\t%d\n" % pair for pair in zip(keys, found.starts, strict=True)), found


def _index_path(shard: Path) -> Path:
    """All shards of a TFDS split have the same stem, so those keep their whole names."""
    return shard.with_name(
        (shard.stem if shard.suffix.lower() in _ENDINGS else shard.name) + ".idx"
    )


def _container_of(path: Path) -> str:
    found = next((name for name in CONTAINERS if starts_like(name, path)), None)
    if (container := found or signatures.by_name(path.name)) not in CONTAINERS:
        raise signatures.wrong_file_type(path, "a tar, TFRecord or RecordIO file")
    return str(container)


def _shards(paths: Sequence[Path]) -> dict[Path, str]:
    shards: dict[Path, str] = {}
    for path in paths:
        if not path.exists():
            raise FeedrateError(f"{quoted(path)} does not exist.")
        files = [path]
        if path.is_dir():
            files = [path / e.path for e in walk(path) if e.is_file]
            files = [file for file in files if any(is_shard(name, file) for name in CONTAINERS)]
            if not files:
                raise FeedrateError(f"{quoted(path)} holds no tar, TFRecord or RecordIO file.")
        shards |= {Path(os.path.abspath(file)): "" for file in files}
    owners: dict[Path, Path] = {}
    for shard in shards:
        if (other := owners.setdefault(index := _index_path(shard), shard)) != shard:
            raise FeedrateError(
                f"{quoted(other)} and {quoted(shard)} would share {quoted(index.name)}. Rename one."
            )
        shards[shard] = _container_of(shard)
    return dict(sorted(shards.items()))


def _write(path: Path, data: bytes, force: bool, about: str) -> Line:
    try:
        if os.path.lexists(path):
            if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
                return f"{quoted(path)} is up to date: {about}", False
            if not force:
                return f"{quoted(path)} exists, and differs. To replace it, add --force.", True
        store(path.parent, path.name, data)
    except OSError as error:
        return describe(error), True
    return f"wrote {quoted(path)}: {about}", False


def _index(shard: Path, container: str) -> tuple[bytes, ShardIndex]:
    with open_as(container, shard) as stream:
        if stream.compression:
            raise stream.error(
                f"it is compressed with {stream.compression}, and a reader with an index must "
                "seek. Unpack it first."
            )
        data, found = {"tar": _tar, "tfrecord": _tfrecord, "recordio": _recordio}[container](stream)
        if not found.count:
            raise stream.error("it holds no samples, and DALI takes no empty index.")
    return data, found


def index_all(paths: Sequence[Path], force: bool = False) -> Iterator[Line]:
    """A file that cannot be indexed does not stop the others."""
    shards = _shards(paths)
    together: defaultdict[tuple[Path, str], dict[str, ShardIndex]] = defaultdict(dict)
    for shard, container in shards.items():
        try:
            data, found = _index(shard, container)
        except (FeedrateError, OSError) as error:
            found = ShardIndex(0, 0, obstacle=f"{quoted(shard.name)} has no index")
            yield describe(error), True
        else:
            about = counted(found.count, "sample") + found.advice
            yield _write(_index_path(shard), data, force, about)
        together[shard.parent, container][shard.name] = found
    for (folder, container), files in together.items():
        splits = splits_of(files)
        for split in dict.fromkeys(splits.values()):
            in_split = {name: found for name, found in files.items() if splits[name] == split}
            if container == "tar" or (container == "recordio" and len(in_split) > 1):
                yield _join(folder, container, split, in_split, force)


def _join(
    folder: Path, container: str, split: str, files: dict[str, ShardIndex], force: bool
) -> Line:
    path = folder / (f"{split}.wids.json" if container == "tar" else f"{split}.dali.idx")
    if obstacle := next((found.obstacle for found in files.values() if found.obstacle), ""):
        return f"left out {quoted(path)}: {obstacle}", False
    if container == "tar":
        data = wids_index([(name, found.count, found.size) for name, found in files.items()])
        return _write(path, data, force, f"{counted(len(files), 'shard')}, for wids")
    data = combined_index([(found.starts, found.size) for found in files.values()])
    return _write(path, data, force, f"for DALI, with the files in this order: {some([*files], 3)}")
