"""Zip files, zstd, and TIFFs that are arrays."""

import gzip
import io
import json
import stat
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pytest
import tifffile
import zarr

from feedrate.errors import FeedrateError
from feedrate.sources.detection import detect
from layouts import Read, answer, asked, fill, lines, mask, photo
from making import skipped


def zipped(path, members, **options):
    with zipfile.ZipFile(path, "w", **options) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


PETS = {f"{name}/{n}.jpg": photo(n) for name in ("cat", "chien é") for n in range(2)}


@pytest.mark.parametrize("form", ["{}", "pets/{}", "pets\\{}", "./{}"])
def test_a_zip_is_read_like_the_folder_in_it(tmp_path, out, form):
    members = {form.format(name): data for name, data in PETS.items()}
    read = Read(zipped(tmp_path / "a.zip", members | {"__MACOSX/._x": b""}), out)
    assert (read.column("image"), read.classes) == (PETS, ("cat", "chien é"))


def test_a_zip_is_told_and_questioned_before_it_is_unpacked(tmp_path, source, out):
    pairs = fill(source, {"images/#.jpg": photo, "masks/#.png": mask(1)})
    assert detect(zipped(tmp_path / "a.zip", pairs)) == ("paired", [])
    shards = zipped(tmp_path / "b.zip", {f"part{n}/{n}.jpg": photo(n) for n in range(2)})
    assert answer(asked(shards, out, "numbers of shards"), "no labels").fields == {"image"}


@pytest.mark.parametrize("name", ["../x.jpg", "a/../../x.jpg", "/x.jpg", "..\\x.jpg", "C:\\x.jpg"])
def test_a_path_that_leads_out_of_a_zip_is_refused(tmp_path, out, name):
    with pytest.raises(FeedrateError, match="leads out of it"):
        Read(zipped(tmp_path / "a.zip", PETS | {name: photo(0)}), out)
    assert not [*tmp_path.rglob("x.jpg")]


def test_a_link_in_a_zip_is_not_made(tmp_path, out):
    fill(tmp_path, {"private.jpg": photo(9)})
    link = zipfile.ZipInfo("cat/link.jpg")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    read = Read(zipped(tmp_path / "a.zip", PETS | {link: str(tmp_path / "private.jpg")}), out)
    assert (len(read.records), skipped(out)) == (4, {"cat/link.jpg": "a link in a zip file"})


def test_a_damaged_zip_is_named(tmp_path, out):
    data = (path := zipped(tmp_path / "a.zip", PETS)).read_bytes()
    for damaged in (data[:-30], data[:500] + b"?" + data[501:]):
        path.write_bytes(damaged)
        with pytest.raises(FeedrateError, match=r"a\.zip.*cut short or damaged"):
            Read(path, out)


def test_a_zip_that_unpacks_past_the_limit_is_refused_at_once(tmp_path, out):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.jpg", photo(0))
        archive.filelist[0].file_size = 1 << 40
    with pytest.raises(FeedrateError, match="past the limit of 200 times"):
        Read(tmp_path / "a.zip", out)


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


ROWS = lines(*(json.dumps({"text": f"row {n}"}) for n in range(3000))).encode()


@pytest.mark.parametrize(
    ("name", "pack"), [("a.jsonl.zst", zstd), ("a.json.zst", zstd), ("a.json.gz", gzip.compress)]
)
def test_compressed_json_lines_are_read_as_a_file_or_in_a_folder(source, out, name, pack):
    fill(source, {name: pack(ROWS[:1800]) + pack(ROWS[1800:])})
    for path in (source, source / name):
        assert {*Read(path, out).column("text").values()} == {b"row %d" % n for n in range(3000)}
    fill(source, {name: pack(ROWS)[:-9]})
    with pytest.raises(FeedrateError, match="cut short or damaged"):
        Read(source / name, out)


def test_a_tar_in_zstd_is_read(source, out):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in PETS.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    fill(source, {"a.tar.zst": zstd(file.getvalue())})
    assert sorted(Read(source, out).column("image").values()) == sorted(PETS.values())
    fill(source, {"a.tar.zst": zstd(file.getvalue())[:-9]})
    with pytest.raises(FeedrateError, match="cut short"):
        Read(source, out)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, metadata=None, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((8, 9, 13), {"planarconfig": "contig"}),
        ((13, 8, 9), {"planarconfig": "separate", "compression": "lzw"}),
        ((3, 8, 9), {"planarconfig": "separate"}),
        ((6, 8, 9), {}),
    ],
)
def test_tiffs_with_many_bands_or_pages_are_arrays(source, out, shape, options):
    arrays = np.random.default_rng(0).integers(0, 9000, (4, *shape), np.uint16)

    def file(n):
        return tiff(arrays[n], photometric="minisblack", **options)

    fill(source, {"forest/a#.tif": file, "river/b#.tif": file, "river/b3.tif": file(3)[:-99]})
    read = Read(source, out)
    (field,) = read.fields - {"label"}
    assert (read.classes, len(read.records), read.result.bad) == (("forest", "river"), 7, 1)
    assert all(np.array_equal(own, arrays[int(n[-5])]) for n, own in read.column(field).items())


def test_many_bands_go_with_their_masks(source, out):
    bands = tiff(np.ones((40, 60, 7), np.float32), photometric="minisblack", planarconfig="contig")
    fill(source, {"images/#.tif": bands, "masks/#.png": mask(3)})
    record = Read(source, out).records["images/0.tif"]
    assert (record["image"].shape, record["mask"].max()) == ((40, 60, 7), 3)


def xarray_store(path, version, **attributes):
    group, names = zarr.open_group(path, mode="w", zarr_format=version), ("time", "y", "x")
    for name, axes in {"t2m": names, **{name: (name,) for name in names}}.items():
        stated = (
            {"dimension_names": axes}
            if version == 3
            else {"attributes": {"_ARRAY_DIMENSIONS": axes}}
        )
        array = group.create_array(name, data=np.ones((6,) * len(axes), np.int16), **stated)
        array.attrs.update(attributes if name == "t2m" else {})


@pytest.mark.parametrize("version", [2, 3])
def test_the_coordinates_of_xarray_are_no_labels_and_packed_values_ask(source, out, version):
    xarray_store(source / "a.zarr", version)
    assert Read(source / "a.zarr", out).fields == {"t2m", "time"}
    xarray_store(source / "b.zarr", version, scale_factor=0.01, add_offset=273.15)
    assert "t2m" in answer(asked(source / "b.zarr", out, "scale_factor"), "stored").fields
