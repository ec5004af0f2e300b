"""Every window is the same slice of the source, whatever the source and the copy."""

import shutil
import struct

import h5py
import numpy as np
import pytest
import tifffile
import tiledb
import xarray as xr
import zarr

import feedrate
from feedrate.errors import FeedrateError, Unsupported
from feedrate.formats.variants import Options
from feedrate.pipeline import description
from feedrate.records.windows import ReadOptions
from feedrate.sources.retile import retile
from making import convert, public_data, take
from tiled import assert_slices, copy_of, values, windows

IMAGE = values(45, 70, 3, dtype="u2")


def _zarr(path, **options):
    zarr.create_array(path, data=IMAGE, chunks=(16, 32, 3), **options)


def _hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("image", data=IMAGE, chunks=(16, 32, 2), compression="gzip")


def _tiledb(path):
    axes = [
        tiledb.Dim(f"d{n}", (5, 4 + size), min(size, 16), dtype="i8")
        for n, size in enumerate(IMAGE.shape)
    ]
    tiledb.Array.create(
        str(path), tiledb.ArraySchema(tiledb.Domain(*axes), [tiledb.Attr("v", "u2")])
    )
    with tiledb.open(str(path), "w") as array:
        array[:] = IMAGE


SOURCES = {
    "a.npy": lambda path: np.save(path, IMAGE),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(IMAGE.astype(">u2"))),
    "a.zarr": _zarr,
    "plain.zarr": lambda path: _zarr(path, compressors=None),
    "v2.zarr": lambda path: _zarr(path, zarr_format=2),
    "sharded.zarr": lambda path: _zarr(path, shards=(32, 64, 3)),
    "a.h5": _hdf5,
    "a.tdb": _tiledb,
    "a.tif": lambda path: tifffile.imwrite(path, IMAGE, tile=(16, 32), compression="zlib"),
    "strips.tif": lambda path: tifffile.imwrite(path, IMAGE, rowsperstrip=7),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_source_is_read_as_it_stands(tmp_path, name):
    SOURCES[name](tmp_path / name)
    folder = copy_of(tmp_path / name, tmp_path / "out", window=[10, 20])
    found = windows(folder, window=[10, 20], stride=[7, 11])
    assert len(found) == 6 * 5
    assert_slices(found, "image", [IMAGE], (0, 1), (10, 20))
    told = description.chunks(feedrate.open(folder).manifest, ReadOptions(window=[10, 20]))
    assert told.startswith("Its chunks are") != name.endswith(".npy")


@pytest.mark.parametrize(
    ("format", "compression"),
    [
        *((name, None) for name in ("tar", "tfrecord", "recordio", "zarr", "tiledb")),
        *(("zarr", codec) for codec in ("zstd", "lz4")),
        ("tiledb", "zstd"),
        ("tar", "gzip"),
    ],
)
def test_one_copy_serves_any_window(tmp_path, format, compression):
    _zarr(tmp_path / "a.zarr")
    folder = copy_of(tmp_path / "a.zarr", tmp_path, format, Options(compression), window=[8, 8])
    for window in ([1, 1], [45, 70], [17, 33]):
        assert_slices(windows(folder, 64, window=window), "image", [IMAGE], (0, 1), window)
    assert_slices(windows(folder, window={"dim_2": 2}), "image", [IMAGE], (2,), (2,))


def test_tokens_never_cross_files_or_splits(tmp_path):
    streams = {"train_0": 150_001, "train_1": 70_000, "train_2": 50, "val_0": 999}
    streams = {n: np.arange(size, dtype="<u2") + size % 7 for n, size in streams.items()}
    (source := tmp_path / "source").mkdir()
    for name, tokens in streams.items():
        tokens.tofile(source / f"{name}.bin")
    folder = copy_of(source, tmp_path, dtype="uint16", window=100)
    found = windows(folder, 512, window=100)
    assert len(found) == 1500 + 700 and next(iter(found.values()))["tokens"].dtype == np.int64
    assert_slices(found, "tokens", [*streams.values()], (0,), (100,))
    held_out = windows(folder, window=100, split="val")
    assert [*held_out] == [(0, start) for start in range(0, 900, 100)]
    assert_slices(held_out, "tokens", [streams["val_0"]], (0,), (100,))


def test_the_header_of_llm_c_is_no_tokens(tmp_path):
    tokens = values(300, dtype="<u2")
    header = struct.pack("<3i", 20240520, 1, 300).ljust(1024, b"\0")
    (path := tmp_path / "train.bin").write_bytes(header + tokens.tobytes())
    found = windows(copy_of(path, tmp_path / "out", dtype="uint16", window=50), window=50)
    assert len(found) == 6
    assert_slices(found, "tokens", [tokens], (0,), (50,))
    with pytest.raises(FeedrateError, match="300 tokens of uint16"):
        take(path, tmp_path / "out", dtype="uint32", window=50)


def _weather(seed):
    random, axes = np.random.default_rng(seed), ("time", "lat", "lon")
    warmth = 280 + 10 * random.random((12, 5, 6))
    warmth[3, 2, 1] = np.nan
    data = xr.Dataset(
        {
            "t2m": (axes, warmth, {"units": "K"}),
            "z": (("time", "level", *axes[1:]), random.random((12, 2, 5, 6))),
        },
        {
            "time": np.arange(12).astype("M8[h]").astype("M8[ns]"),
            "lat": np.arange(5.0),
            "lon": np.arange(6.0),
        },
    )
    packing = {
        "dtype": "i2",
        "scale_factor": 0.01 + seed / 100,
        "add_offset": 280,
        "_FillValue": -32767,
    }
    data.t2m.encoding.update(packing)
    return data


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["netcdf", "zarr 2", "zarr 3"])
def test_xarray_keeps_its_names_and_gives_physical_values(tmp_path, kind):
    paths = [
        tmp_path / "source" / f"{year}.{'nc' if kind == 'netcdf' else 'zarr'}"
        for year in (2020, 2021)
    ]
    paths[0].parent.mkdir()
    for seed, path in enumerate(paths):
        if kind == "netcdf":
            _weather(seed).to_netcdf(path, engine="h5netcdf")
        else:
            _weather(seed).to_zarr(path, zarr_format=int(kind[-1]))
    stored = [
        xr.load_dataset(path, engine="h5netcdf" if kind == "netcdf" else "zarr") for path in paths
    ]
    folder = copy_of(tmp_path / "source", tmp_path, "zarr", window={"time": 4})
    found = windows(folder, window={"time": 4}, stride=1)
    assert len(found) == 2 * 9 and {*found[0, 0]} == {"t2m", "z", "time", "origin", "index"}
    assert_slices(found, "t2m", [own.t2m.values.astype("f4") for own in stored], (0,), (4,))
    assert_slices(found, "z", [own.z.values for own in stored], (0,), (4,))
    for number, own in enumerate(stored):
        xr.testing.assert_identical(xr.open_zarr(folder, group=f"train/{number}").load(), own)


def test_tiledb_keeps_a_true_array(tmp_path):
    _zarr(tmp_path / "a.zarr", dimension_names=["y", "x", "band"])
    folder = copy_of(tmp_path / "a.zarr", tmp_path, "tiledb", window=[8, 8])
    with tiledb.open(str(folder / "train.image")) as array:
        assert [axis.name for axis in array.domain] == ["y", "x", "band"]
        np.testing.assert_array_equal(array[:]["values"], IMAGE)


def test_a_mask_is_cut_with_its_planar_image(tmp_path):
    images, masks = (
        [values(3, n, 50, seed=n) for n in (40, 60)],
        [values(n, 50, dtype="u1") for n in (40, 60)],
    )
    for name, arrays in (("images", images), ("masks", masks)):
        (tmp_path / "source" / name).mkdir(parents=True)
        for stem, array in zip("ab", arrays, strict=True):
            np.save(tmp_path / "source" / name / stem, array)
    found = windows(copy_of(tmp_path / "source", tmp_path, window=[16, 16]), window=[16, 16])
    assert_slices(found, "image", images, (1, 2), (16, 16))
    assert_slices(found, "mask", masks, (0, 1), (16, 16))
    np.save(tmp_path / "source/masks/b", values(60, 49))
    with pytest.raises(FeedrateError, match="how they line up"):
        take(tmp_path / "source", tmp_path, window=[16, 16])


@pytest.mark.parametrize("format", ["existing", "tar", "zarr", "tiledb"])
def test_only_the_stored_chunks_of_a_sparse_image_are_copied(tmp_path, format):
    array = zarr.create_array(
        tmp_path / "a.zarr", shape=(90, 90), chunks=(10, 10), dtype="u1", fill_value=7
    )
    array[35:52, 70:90] = values(17, 20)
    with pytest.raises(FeedrateError, match="fill_is_data"):
        take(tmp_path / "a.zarr", tmp_path, window=[8, 8])
    folder = copy_of(tmp_path / "a.zarr", tmp_path, format, window=[8, 8], fill_is_data=["data"])
    assert len(feedrate.open(folder)) == 1 + 3 * 2
    assert_slices(windows(folder, window=[8, 8]), "data", [array[:]], (0, 1), (8, 8))


def test_other_chunks_hold_the_same_values(tmp_path):
    _zarr(tmp_path / "a.zarr")
    table = take(tmp_path / "a.zarr", tmp_path, window=[8, 8])[0]
    cut = retile(table, [7, 100], tmp_path / "cut", tmp_path / "cut.parquet")
    array = zarr.open_array(convert(cut, "zarr", tmp_path) / "train/image")
    assert array.chunks == (7, 70, 3)
    np.testing.assert_array_equal(array[:], IMAGE)


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_limit_counts_windows(tmp_path, name):
    SOURCES[name](tmp_path / name)
    found = windows(copy_of(tmp_path / name, tmp_path, limit=14, window=[10, 10]), window=[10, 10])
    assert len(found) == 14
    assert_slices(found, "image", [IMAGE], (0, 1), (10, 10))


def test_a_copy_is_a_source(tmp_path):
    _zarr(tmp_path / "a.zarr")
    first = copy_of(tmp_path / "a.zarr", tmp_path / "first", "tar", window=[8, 8])
    shutil.rmtree(tmp_path / "a.zarr")
    folder = copy_of(first, tmp_path / "second", "zarr", window=[8, 8])
    assert_slices(windows(folder, window=[9, 9]), "image", [IMAGE], (0, 1), (9, 9))


def test_a_public_zarr_store(tmp_path):
    source = public_data("zarr-v2")
    (path,) = (own.parent for own in source.rglob(".zarray"))
    found = windows(copy_of(path, tmp_path, window=[96, 96]), window=[96, 96])
    assert_slices(found, "image", [zarr.open_array(path, mode="r")[:]], (0, 1), (96, 96))


def _square(path):
    zarr.create_array(path, data=np.ones((2048, 2048), "u1"))


@pytest.mark.parametrize(
    ("name", "write", "options", "message"),
    [
        ("a.zarr", _square, {}, "one large picture"),
        ("a.npy", lambda path: np.save(path, values(200_000)), {}, "stream of tokens"),
        (
            "train.bin",
            lambda path: (values(3074 * 5, dtype="u2") + 50).tofile(path),
            {},
            "stream of tokens",
        ),
        ("x.bin", lambda path: values(99).tofile(path), {"window": 9}, "which type"),
        (
            "x.bin",
            lambda path: path.write_bytes(bytes(9)),
            {"window": 2, "dtype": "uint16"},
            "no whole uint16",
        ),
        ("a.zarr", _zarr, {"window": 4}, "Name its axes"),
        ("a.zarr", _zarr, {"window": {"time": 4}}, 'unknown axis "time"'),
        ("a.zarr", _zarr, {"window": [50, 50]}, "no window of"),
        ("a.zarr", _zarr, {"window": [5, 5], "val_fraction": 0.1}, "may overlap"),
    ],
)
def test_doubt_stops_the_scan(tmp_path, name, write, options, message):
    write(tmp_path / name)
    with pytest.raises(FeedrateError, match=message):
        take(tmp_path / name, tmp_path / "out", **options)


def test_loose_files_hold_no_tiles(tmp_path):
    _zarr(tmp_path / "a.zarr")
    with pytest.raises(Unsupported, match="no tiles"):
        copy_of(tmp_path / "a.zarr", tmp_path, "files", window=[8, 8])


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("seg/images/a.tif", "seg/masks/a.tif"),
        ("imagesTr/a.tif", "labelsTr/a.tif"),
        ("images/a.tif", "masks/a.npy"),
        ("images/a_sat.tif", "masks/a_mask.tif"),
    ],
)
def test_a_mask_never_passes_for_a_picture(tmp_path, image, mask):
    arrays = {name: values(32, 32, dtype="u1", seed=n) for n, name in enumerate((image, mask))}
    for name, array in arrays.items():
        (path := tmp_path / "source" / name).parent.mkdir(parents=True)
        (np.save if name.endswith("npy") else tifffile.imwrite)(path, array)
    if "sat" in image:
        with pytest.raises(FeedrateError, match="looks like a mask"):
            take(tmp_path / "source", tmp_path, "arrays", window=[16, 16])
        return
    table = take(tmp_path / "source", tmp_path, "arrays", window=[16, 16])[0]
    found = windows(convert(table, "tar", tmp_path), window=[16, 16])
    assert_slices(found, "image", [arrays[image]], (0, 1), (16, 16))
    assert_slices(found, "mask", [arrays[mask]], (0, 1), (16, 16))


def test_limit_leaves_the_window_on_its_axis(tmp_path):
    np.save(tmp_path / "series.npy", series := values(5000, 21))
    table = take(tmp_path / "series.npy", tmp_path, limit=10, window=8, stride=1)[0]
    found = windows(convert(table, "tar", tmp_path), window=8, stride=1)
    assert len(found) == 10
    assert_slices(found, "data", [series], (0,), (8,))


def test_integers_have_missing_values_as_in_xarray(tmp_path):
    data = xr.Dataset({"depth": (("time", "x"), [[4, np.nan], [6, 7]])})
    data.depth.encoding.update(dtype="i2", _FillValue=-9999)
    data.to_netcdf(tmp_path / "a.nc", engine="h5netcdf")
    found = windows(copy_of(tmp_path / "a.nc", tmp_path, window={"time": 1}), window={"time": 1})
    assert_slices(found, "depth", [data.depth.values.astype("f4")], (0,), (1,))


def test_a_further_array_does_not_join_the_splits(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train/x"], file["val/x"], file["version"] = values(40, 3), values(40, 3, seed=1), 2
    table = take(tmp_path / "a.h5", tmp_path, window=8)[0]
    found = [(own.split, [array.name for array in own.arrays]) for own in table.schema.tiling]
    assert found == [("train", ["x"]), ("val", ["x"])]
