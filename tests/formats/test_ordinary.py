"""The fast path of `feedrate index` gives what the full parsers give, on any file."""

import tarfile
import tempfile
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedrate.containers import fast_scan, tar, tfrecord
from feedrate.containers.indices import tfrecord_index
from feedrate.containers.stream import Stream
from feedrate.errors import FeedrateError
from feedrate.sources import index_command
from sharding import framed, tar_bytes

USUAL = [f"{key}.{end}" for key in ("1", "d/2", "v1.0/3", "x" * 96) for end in ("jpg", "cls")]
ODD = [
    "1.JPG",
    "1.a.jpg",
    "1.b.jpg",
    "e/4.jpg",
    "./5.jpg",
    "d//6.jpg",
    "/7.jpg",
    ".8.jpg",
    "9",
    "9.",
]
ODD += ["a b.jpg", "1.a;b", "__x__/1.jpg", "d/Thumbs.db", "é.jpg", "y" * 99 + "/1.jpg", "1.npy"]
DAMAGE = st.none() | st.tuples(st.floats(0, 1, exclude_max=True), st.integers(0, 255))


def both_ways(index, data, damage):
    """A flip of 0 cuts the file there."""
    if damage and data:
        at, flip = int(damage[0] * len(data)), damage[1]
        data = data[:at] + (bytes([data[at] ^ flip]) + data[at + 1 :] if flip else b"")
    with tempfile.NamedTemporaryFile() as file, patch.object(fast_scan, "_AT_ONCE", 3):
        Path(file.name).write_bytes(data)
        declining = patch.multiple(fast_scan, tar_index=lambda _: None, valid_records=lambda _: ())
        for fast_path in (nullcontext(), declining):
            with fast_path, Stream(file.name, lambda _: True) as stream:
                try:
                    yield index(stream)
                except FeedrateError as error:
                    yield str(error)


@pytest.mark.slow
@settings(max_examples=250)
@given(
    names=st.lists(st.sampled_from(USUAL), unique=True).map(sorted),
    odd=st.lists(st.tuples(st.integers(0, 8), st.sampled_from(ODD + USUAL)), max_size=2),
    content=st.sampled_from([b"", b"x" * 512, (tarfile.DIRTYPE, ""), (tarfile.LNKTYPE, "1.jpg")]),
    format=st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT]),
    copies=st.sampled_from([1, 1, 1, 2]),
    damage=DAMAGE,
)
def test_any_tar_file_gets_the_same_index(names, odd, content, format, copies, damage):
    members = [(name, name.encode()) for name in names]
    for place, name in odd:
        members.insert(place, (name, content))
    short, full = both_ways(index_command._tar, tar_bytes(members, format) * copies, damage)
    assert short == full


@pytest.mark.parametrize("pax", [{}, {"mtime": "1.5", "atime": "2"}, {"path": "2.jpg"}])
def test_the_fast_path_is_taken_unless_a_pax_header_matters(tmp_path, pax):
    with tarfile.open(tmp_path / "x.tar", "w") as file:
        (member := tarfile.TarInfo("1.jpg")).pax_headers = pax
        file.addfile(member)
    with Stream(tmp_path / "x.tar", tar.is_start) as stream:
        assert bool(fast_scan.tar_index(stream)) == ("path" not in pax)
    short, full = both_ways(index_command._tar, (tmp_path / "x.tar").read_bytes(), None)
    assert short == full


@settings(max_examples=100)
@given(st.lists(st.integers(0, 40) | st.integers(12_280, 12_300) | st.just(300_000)), DAMAGE)
def test_any_tfrecord_file_gets_the_same_index(sizes, damage):
    data = framed([*map(np.random.default_rng(0).bytes, sizes)])
    short, full = both_ways(tfrecord_index, data, damage)
    assert short == full


def test_the_kernel_passes_valid_records_of_any_size(tmp_path):
    sizes = [0, 1, 12_288, 700_001, 9]
    (tmp_path / "x").write_bytes(framed([*map(np.random.default_rng(0).bytes, sizes)]))
    with Stream(tmp_path / "x", tfrecord.is_start) as stream:
        found = [size - 16 for own in fast_scan.valid_records(stream) for size in own]
    assert found == (sizes if np._core._multiarray_umath.__cpu_features__["AVX2"] else [])
