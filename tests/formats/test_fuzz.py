"""The parsers of other tools' shards: no hang, no huge allocation, no silent short read."""

import gzip
import random
import struct
import tarfile
import tracemalloc
import zlib
from contextlib import contextmanager, suppress

import pytest

from feedrate.containers.example import Example, NoExample
from feedrate.containers.stream import Stream
from feedrate.errors import FeedrateError
from feedrate.sources import kinds
from feedrate.sources.reading import Incoming, Part, Reading
from feedrate.sources.scan.staging import read_part, values_of
from making import MAGIC
from sharding import crc, example, framed, rec_bytes, tar_bytes

MEMBERS = {f"{'k' * 60 * n}{n}.{e}": b"%d" % n for n in range(4) for e in ("bin", "cls")}
EXAMPLES = [
    example({"b": b"x" * n, "label": n, "i": [-n, 300] * n, "f": [0.5] * 2}, {"s": [[1], [n]]})
    for n in range(4)
]
SEEDS = {
    "tar": tar_bytes(MEMBERS).rstrip(b"\0") + bytes(1535),
    "tfrecord": framed(EXAMPLES),
    "recordio": rec_bytes([(1, b"abc"), ([1.0, 2.0], MAGIC + b"x"), (2, b""), (3, MAGIC * 2)]),
}
EXTREMES = (
    b"\xff" * 8,
    b"77777777777",
    b"\x80" + b"\x7f" * 11,
    bytes(8),
    MAGIC,
    b"\xff\xff\xff\x1f",
)


@contextmanager
def in_little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def count(kind, path, data):
    """The records that are read to their last byte, or None after an error."""
    path.write_bytes(data)
    found = 0
    with suppress(FeedrateError):
        for item in kinds.read(kind, Reading(path)):
            if isinstance(item, Incoming):
                for value in values_of(item).values():
                    if isinstance(part := getattr(value, "data", None), Part):
                        assert part.offset + part.size <= len(data)
                        read_part(*part)
                found += 1
        return found
    return None


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        busy = [at for at in rng.choices(range(len(data)), k=30) if data[at]] or [0]
        new = rng.choice([rng.randbytes(1), rng.randbytes(1), rng.choice(EXTREMES)])
        data[busy[0] : busy[0] + rng.choice([len(new)] * 4 + [0, 7])] = new
    return bytes(data)


def with_sound_checksums(data):
    """So that a changed header gets past the first check."""
    data = bytearray(data)
    for at in range(0, len(data) - 511, 512):
        if data[at + 257 : at + 262] == b"ustar":
            data[at + 148 : at + 156] = b" " * 8
            data[at + 148 : at + 155] = b"%06o\0" % sum(data[at : at + 512])
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SEEDS)
def test_changed_bytes_give_records_or_our_error(tmp_path, kind):
    rng, path = random.Random(kind), tmp_path / "shard"
    assert count(kind, path, SEEDS[kind]) == 4
    with in_little_memory():
        for _ in range(80):
            data = mutated(SEEDS[kind], rng)
            found = count(kind, path, data)
            # RecordIO has no checksum. Nor has a long name, so a change can part two members.
            assert found is None or found >= 4 or kind == "recordio"
            assert count(kind, path, mutated(gzip.compress(SEEDS[kind], mtime=0), rng)) in (None, 4)
            if kind == "tar":
                count(kind, path, with_sound_checksums(data))
            if kind == "tfrecord":
                assert count(kind, path, framed([mutated(one, rng) for one in EXAMPLES])) == 4


@pytest.mark.parametrize("kind", SEEDS)
def test_a_cut_is_noticed_unless_the_format_cannot_show_it(tmp_path, kind):
    data, path = SEEDS[kind], tmp_path / "shard"
    ends = range(1, len(data) - 1024, 128) if kind == "tar" else range(1, len(data))
    passed = [found for end in ends if (found := count(kind, path, data[:end])) is not None]
    assert passed == ([] if kind == "tar" else [1, 2, 3])  # just between two records
    packed = gzip.compress(data)
    assert {count(kind, path, packed[:end]) for end in range(1, len(packed), 7)} == {None}


def test_what_we_take_for_an_example_protobuf_reads_alike():
    from tfrecord.example_pb2 import SequenceExample

    rng, taken = random.Random(0), 0
    for _ in range(3000):
        with suppress(NoExample):
            ours = Example(data := mutated(rng.choice(EXAMPLES), rng))
            theirs, taken = SequenceExample.FromString(data), taken + 1
            assert {n: ours.serialised_list([f])[2:] for n, f in ours.features.items()} == {
                n: f.SerializeToString() for n, f in theirs.context.feature.items()
            }
            assert {n: ours.serialised_list(steps) for n, steps in ours.lists.items()} == {
                n: f.SerializeToString() for n, f in theirs.feature_lists.feature_list.items()
            }
    assert taken > 50


def header(size, type=tarfile.REGTYPE):
    member = tarfile.TarInfo("huge.bin")
    member.size, member.type = size, type
    return member.tobuf(tarfile.GNU_FORMAT)


def length(size):
    return struct.pack("<Q", size) + crc(struct.pack("<Q", size))


@pytest.mark.parametrize(
    ("kind", "start", "megabytes", "message"),
    [
        ("tar", header(2**40), 0, '"huge.bin" at offset 0 states'),
        ("tar", header(3 * 10**9), 1, '"huge.bin" at offset 0 inflates to 3.0 GB, past the limit'),
        ("tar", header(10**9), 1, "cut short"),
        ("tar", header(10**9, tarfile.XHDTYPE), 1, "past the limit of 4 MiB"),
        ("tar", header(0), 70, "past the limit of 64 MiB"),
        ("tfrecord", length(2**62), 1, "past the limit"),
        ("tfrecord", length(10**9), 0, "cut short"),
        ("tfrecord", length(10**9), 1, "cut short"),
        ("recordio", MAGIC + b"\xff\xff\xff\x1f", 0, "cut short"),
    ],
    ids=range(9),
)
def test_stated_sizes_and_bombs_are_refused_by_name(tmp_path, kind, start, megabytes, message):
    bomb = gzip.compress(start) + gzip.compress(bytes(1 << 20)) * megabytes
    (tmp_path / "shard").write_bytes(bomb if megabytes else start)
    with in_little_memory(), pytest.raises(FeedrateError, match=f'shard": .*{message}'):
        [*kinds.read(kind, Reading(tmp_path / "shard"))]


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_stream_can_be_read_anywhere(tmp_path, pack):
    rng = random.Random(0)
    data = b"".join(rng.randbytes(500) * 200 for _ in range(200))
    (tmp_path / "packed").write_bytes(
        pack(data[: 1 << 17], 1) + pack(data[1 << 17 :], 1) + bytes(9)
    )
    with Stream(tmp_path / "packed", lambda _: False) as stream, in_little_memory():
        for offset in [len(data) + 10**6, len(data) - 5, *rng.choices(range(len(data)), k=100)]:
            assert stream.at(offset, 70_000) == data[offset : offset + 70_000]
