"""A small file that unpacks to far more is refused at once, by the limit that it passes."""

import struct
import tracemalloc
import warnings

import h5py
import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiledb
import zarr

from feedrate import limits
from feedrate.errors import FeedrateError
from making import records, take

X = np.random.default_rng(0).integers(1, 256, (4, 6, 6, 3), np.uint8)
ZEROS = bytes(1 << 22)
PAST = r'" has a chunk that unpacks past the limit of 1\.1 MB'


def images(table):
    found = records(table)
    return np.array([found[name]["image"] for name in sorted(found)])


@pytest.mark.parametrize("codec", ["zlib", "gzip", "zstd", "blosc", "lz4", "bz2", "lzma"])
def test_a_zarr_chunk_that_unpacks_past_its_shape_is_refused(source, out, codec):
    codec = numcodecs.get_codec({"id": codec})
    how = {"chunks": (2, 6, 6, 3), "filters": [numcodecs.Delta("u1")], "compressors": codec}
    zarr.create_array(source, name="x", data=X, zarr_format=2, **how)
    np.testing.assert_array_equal(images(take(source, out)[0]), X)
    (source / "x/1.0.0.0").write_bytes(codec.encode(ZEROS))
    with pytest.raises(FeedrateError, match=PAST):
        take(source, out)


@pytest.mark.parametrize("shards", [None, X.shape])
def test_so_is_one_of_gigabytes_behind_a_checksum_or_in_a_shard(source, out, shards):
    codecs = [zarr.codecs.ZstdCodec(), zarr.codecs.Crc32cCodec()]
    zarr.create_array(source, name="x", data=X, chunks=X.shape, shards=shards, compressors=codecs)
    np.testing.assert_array_equal(images(take(source, out)[0]), X)
    checked = numcodecs.CRC32C().encode
    data = bytes(checked(numcodecs.Zstd().encode(ZEROS) * 1200))
    index = bytes(checked(struct.pack("<2Q", 0, len(data)))) if shards else b""
    (source / "x/c/0/0/0/0").write_bytes(data + index)
    tracemalloc.start()
    with pytest.raises(FeedrateError, match=PAST):
        take(source, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_a_zarr_chunk_of_text_that_states_a_billion_values_is_refused(source, out):
    with warnings.catch_warnings(action="ignore"):
        zarr.create_array(source, name="text", shape=(2,), dtype=str)[:] = ["a", "b"]
    assert len(take(source, out)[0]) == 2
    (source / "text/c/0").write_bytes(numcodecs.Zstd().encode(struct.pack("<I", 3 * 10**8)))
    with pytest.raises(FeedrateError, match=r"unpacks past the limit of 2\.0 GB"):
        take(source, out)


@pytest.mark.parametrize("more", [{}, {"shuffle": True, "fletcher32": True}])
def test_an_hdf5_chunk_that_unpacks_past_its_shape_is_refused(source, out, more):
    with h5py.File(source / "d.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(2, 6, 6, 3), compression="gzip", **more)
    np.testing.assert_array_equal(images(take(source, out)[0]), X)
    data = numcodecs.Zlib().encode(ZEROS)
    with h5py.File(source / "d.h5", "a") as file:
        stored = bytes(numcodecs.Fletcher32().encode(data)) if more else data
        file["x"].id.write_direct_chunk((2, 0, 0, 0), stored)
    with pytest.raises(FeedrateError, match=PAST):
        take(source, out)


def test_a_tiledb_tile_of_text_past_the_limit_is_refused(source, out, monkeypatch):
    domain = tiledb.Domain(tiledb.Dim("n", (0, 7), 8, dtype=np.int64))
    text = tiledb.Attr("text", str, filters=[tiledb.ZstdFilter()])
    tiledb.Array.create(path := str(source / "t"), tiledb.ArraySchema(domain, [text]))
    with tiledb.open(path, "w") as array:
        array[:] = np.array(["a" * 10**6] * 8, object)
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 2 * 10**6)
    with pytest.raises(FeedrateError, match=r"has a tile that unpacks past the limit of 2\.0 MB"):
        take(source, out)


def repeating(values, indices):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int32()), pa.array(values))


def write_parquet(path, column):
    options = {"compression": "zstd", "store_schema": False, "dictionary_pagesize_limit": 1 << 30}
    pq.write_table(pa.table({"text": column}), path, **options)


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_value_that_rows_repeat_past_the_limit_is_refused(source, out, nested):
    column = repeating(["a" * 10**6], [0] * 3000)
    if nested:
        column = pa.ListArray.from_arrays([0, 0, 1000, 3000], column)
    write_parquet(source / "a.parquet", column)
    assert (source / "a.parquet").stat().st_size < 1000
    with pytest.raises(FeedrateError, match=r"unpacks to 3\.0 GB .* past the limit of 2\.0 GB"):
        take(source, out)


def test_one_long_parquet_value_among_many_short_ones_is_read(source, out):
    write_parquet(source / "a.parquet", repeating(["a" * 10**7, "b c"], [1] * 299 + [0]))
    table, *_ = take(source, out)
    assert (len(table), table.bytes) == (300, 10**7 + 3 * 299)


def test_more_text_than_the_table_can_hold_is_refused_by_name(source, out, monkeypatch):
    np.savez_compressed(source / "a.npz", x=X, caption=np.array(["a" * 100] * 4))
    monkeypatch.setattr(limits, "TABLE_TEXT", 350)
    with pytest.raises(FeedrateError, match='"caption" is past the limit of 350 characters'):
        take(source, out)
