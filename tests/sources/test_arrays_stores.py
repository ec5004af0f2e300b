"""HDF5, Zarr and TileDB as sources."""

import json
import warnings

import h5py
import numpy as np
import pytest
import tiledb
import zarr

from feedrate.errors import FeedrateError
from feedrate.records.table import STAGED
from feedrate.sources.kinds.arrays import row_reader
from making import jpeg, public_data, records, skipped, take

X = np.random.default_rng(0).integers(0, 256, (10, 6, 6, 3), np.uint8)
Y = np.arange(10) % 4


def rows(table, split="train"):
    found = records(table)
    names = sorted(found, key=lambda name: int(name.rpartition("[")[2][:-1]))
    return [found[name] for name in names if found[name]["split"] == split]


def column(table, name, split="train"):
    values = (record.get(name) for record in rows(table, split))
    return [value.tolist() if isinstance(value, np.ndarray) else value for value in values]


def test_hdf5_groups_give_splits_and_nested_names(source, out):
    with h5py.File(source / "d.h5", "w", userblock_size=512) as file:
        file["train/images"], file["train/labels"] = X, Y
        file["train/meta/depth"] = (X[:, 0] / 3).astype(">f4")
        file.create_dataset("val/images", data=X[:4], compression="gzip", chunks=(3, 2, 6, 1))
        file["val/meta/depth"] = np.ones((4, 6, 3), "f4")
    table, reading, _ = take(source / "d.h5", out)
    assert column(table, "image") == X.tolist() and column(table, "label") == Y.tolist()
    assert column(table, "meta/depth") == (X[:, 0] / 3).astype("f4").tolist()
    assert column(table, "image", "val") == X[:4].tolist()
    assert [path == STAGED for path in table.column("image.path")] == [False] * 10 + [True] * 4
    assert 'The split "val" has no "labels".' in reading.notes


def test_hdf5_strings_ragged_rows_encoded_images_and_compounds(source, out):
    pictures = [jpeg(0), b"broken", jpeg(2)]
    with h5py.File(source / "d.h5", "w") as file:
        images = file.create_dataset("images", (3,), h5py.vlen_dtype("u1"))
        ragged = file.create_dataset("tokens", (3,), h5py.vlen_dtype("i2"))
        for n in range(3):
            images[n], ragged[n] = np.frombuffer(pictures[n], "u1"), np.arange(n)
        file["label"], file["caption"] = np.array([b"dog", b"x", b"cat"]), ["é", "", "深"]
        file["tags"] = [["a", "b"]] * 3
        file["opaque"] = np.array([b"a\0"] * 3, "V2")
        kinds = [("box", "f4", (2,)), ("by", h5py.string_dtype()), ("at", [("n", "i2")])]
        file["about"] = np.array([([n, 0.5], f"p{n}", (n,)) for n in range(3)], kinds)
    table, *_ = take(source, out)
    assert [*skipped(out)] == ["d.h5/images[1]"]
    assert column(table, "image") == pictures[::2] and column(table, "tokens") == [[], [0, 1]]
    assert [table.schema.classes[n] for n in column(table, "label")] == ["dog", "cat"]
    assert column(table, "caption") == ["é", "深"] and column(table, "opaque") == [b"a\0"] * 2
    assert json.loads(column(table, "tags")[0]) == ["a", "b"]
    assert [column(table, f"about/{n}")[1] for n in ("box", "by", "at/n")] == [[2, 0.5], "p2", 2]


def test_hdf5_is_read_by_whole_chunks(source, out, monkeypatch):
    with h5py.File(source / "d.h5", "w") as file:
        file.create_dataset("x", data=X, chunks=(4, 6, 6, 3), compression="lzf")
    asked, real = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda d, i: asked.append(i) or real(d, i))
    monkeypatch.setattr(row_reader, "READ_BYTES", 1)
    assert column(take(source, out)[0], "image") == X.tolist()
    assert asked == [slice(0, 4), slice(4, 8), slice(8, 10)]


def test_hdf5_never_reads_outside_its_file(source, out, tmp_path):
    (tmp_path / "outside").write_bytes(bytes(10))
    with h5py.File(source / "d.h5", "w") as file:
        file["x"], file["far"] = X, h5py.ExternalLink("other.h5", "/x")
        file["near"], file["loop"] = h5py.SoftLink("/far"), file["/"]
    table, reading, _ = take(source, out)
    assert [field.name for field in table.schema.fields] == ["image"]
    assert '"other.h5"' in skipped(out)["d.h5/far"] and len(skipped(out)) == 3
    assert '"d.h5/far"' in reading.notes[0]
    with h5py.File(source / "d.h5", "a") as file:
        file.create_dataset("raw", (10,), "u1", external=[(str(tmp_path / "outside"), 0, 10)])
    with pytest.raises(FeedrateError, match='raw" keeps its values in other files'):
        take(source, out)


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("x", (10**12, 8), "under 1% of it is stored"),
        ("x", (2, 10**10), "past the limit of 2.0 GB"),
        ("g/" * 102 + "x", (2, 8), "nested past the limit"),
    ],
    ids=["unwritten", "large", "deep"],
)
@pytest.mark.parametrize("kind", ["hdf5", "zarr"])
def test_what_is_past_a_limit_is_refused_at_once(source, out, kind, name, shape, message):
    if kind == "hdf5":
        with h5py.File(source / "d.h5", "w") as file:
            file.create_dataset(name, shape, "u1", chunks=(1, 8))
    else:
        zarr.create_array(source, name=name, shape=shape, dtype="u1", chunks=(1, 8))
    with pytest.raises(FeedrateError, match=message):
        take(source, out)


def test_the_public_zarr_array_is_512_rows_that_may_be_one_picture(out):
    folder = public_data("zarr-v2")
    table, reading, _ = take(folder, out)
    original = zarr.open_array(folder / "zarr.zr/gzip", mode="r")[:]
    assert original.shape == (512, 512, 3)
    np.testing.assert_array_equal([r["gzip"] for r in rows(table)], original, strict=True)
    assert "may be one picture" in reading.notes[0] and "missing" not in str(reading.notes)


@pytest.mark.parametrize(
    ("version", "more"), [(2, {"order": "F"}), (3, {}), (3, {"shards": (8, 6, 6, 3)})]
)
def test_zarr_groups_and_a_damaged_chunk(source, out, version, more):
    root = zarr.open_group(source / "d.zarr", mode="w", zarr_format=version)
    root.create_array("train/x", data=X, chunks=(4, 6, 6, 3), **more)
    root.create_array("train/y", data=Y.astype(">i2"))
    root.create_array("train/about/text", shape=(10,), dtype=str)[:] = [*"abcdefghi深"]
    root.create_array("test/x", data=X[:2])
    for path in (source, source / "d.zarr"):
        table, reading, _ = take(path, out)
        assert column(table, "image") == X.tolist() and column(table, "label") == Y.tolist()
        assert column(table, "about/text")[9] == "深" and len(rows(table, "test")) == 2
        assert not skipped(out) and "missing" not in str(reading.notes)
    assert column(take(source / "d.zarr/train/x", out)[0], "image") == X.tolist()
    chunk = source / "d.zarr/train/x" / ("0.0.0.0" if version == 2 else "c/0/0/0/0")
    chunk.write_bytes(b"damaged")
    with pytest.raises(FeedrateError, match=r'train/x" (cannot be read|has a chunk that)'):
        take(source, out)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_codec_that_can_run_code_is_refused(source, out, version):
    zarr.create_array(source, data=Y, zarr_format=version)
    path = source / (".zarray" if version == 2 else "zarr.json")
    inner = {
        "name": "sharding_indexed",
        "configuration": {"codecs": [{"name": "numcodecs.pickle"}]},
    }
    stated = {"compressor": {"id": "pickle"}} if version == 2 else {"codecs": [inner]}
    path.write_text(json.dumps(json.loads(path.read_text()) | stated))
    with pytest.raises(FeedrateError, match='needs the codec "pickle", which we never run'):
        take(source, out)


def test_zarr_bytes_are_encoded_images_and_files_chooses_a_store(source, out):
    with warnings.catch_warnings(action="ignore"):
        for name in ("images.zarr", "other.zarr"):
            array = zarr.create_array(
                source / name, shape=(2,), dtype=zarr.dtype.VariableLengthBytes()
            )
            array[:] = np.array([jpeg(0), jpeg(1)], object)
    assert column(take(source, out, files="images.zarr")[0], "image") == [jpeg(0), jpeg(1)]
    assert [*skipped(out)] == ["other.zarr"]


def dimension(name, first, last, tile):
    return tiledb.Dim(name, (first, last), tile, dtype=np.int64)


def test_tiledb_is_read_as_far_as_it_was_written(source, out):
    tiledb.Group.create(str(source))
    pixel = np.dtype([("", "u1")] * 3)
    domain = tiledb.Domain(dimension("n", -5, 10**9, 4), *(dimension(a, 1, 6, 6) for a in "yx"))
    tiledb.Array.create(
        str(source / "images"), tiledb.ArraySchema(domain, [tiledb.Attr("rgb", pixel)])
    )
    with tiledb.open(str(source / "images"), "w") as array:
        array[1:11] = X.view(pixel)[..., 0]
    attributes = [tiledb.Attr("label", "i1", enum_label="kinds"), tiledb.Attr("text", str)]
    attributes.append(tiledb.Attr("score", "f4", nullable=True))
    kinds = [tiledb.Enumeration("kinds", False, [*"abcd"])]
    schema = tiledb.ArraySchema(tiledb.Domain(dimension("n", 0, 9, 5)), attributes, enums=kinds)
    tiledb.Array.create(str(source / "about"), schema)
    with tiledb.open(str(source / "about"), "w") as array:
        texts = np.array([*"abcdefghi深"], object)
        array[:] = {"label": Y, "text": texts, "score": np.where(Y > 0, Y / 2, np.nan)}
    table, reading, _ = take(source, out)
    assert column(table, "image") == X.tolist() and column(table, "about/text")[9] == "深"
    assert column(table, "label") == Y.tolist() and table.schema.classes == (*"abcd",)
    assert column(table, "about/score")[:3] == [None, 0.5, 1]
    assert not skipped(out) and "missing" not in str(reading.notes)


def test_a_plain_tiledb_array_is_read_and_a_sparse_one_refused(source, out):
    tiledb.from_numpy(str(source / "x"), X).close()
    assert column(take(source, out)[0], "image") == X.tolist()
    domain = tiledb.Domain(dimension("n", 0, 9, 5))
    schema = tiledb.ArraySchema(domain, [tiledb.Attr("v", "f4")], sparse=True)
    tiledb.Array.create(str(source / "s"), schema)
    with pytest.raises(FeedrateError, match='"s" is a sparse TileDB array'):
        take(source / "s", out)
