"""NumPy's files, IDX and CIFAR, and how arrays become records."""

import gzip
import io
import pickle
import struct
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import feedrate
from examples import arrays as example
from feedrate.errors import FeedrateError
from feedrate.records.spans import npy_header
from feedrate.records.table import STAGED
from feedrate.sources import kinds
from feedrate.sources.kinds.arrays import row_reader
from feedrate.sources.reading import Incoming, Reading
from feedrate.sources.scan.staging import values_of
from making import convert, public_data, records, skipped, take, write_files

X = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), np.uint8)
Y = np.arange(12) % 5
CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


class Trap:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(compressed=False, **arrays):
    (np.savez_compressed if compressed else np.savez)(file := io.BytesIO(), **arrays)
    return file.getvalue()


def idx(array):
    header = bytes([0, 0, CODES[array.dtype.str[1:]], array.ndim])
    sizes = struct.pack(f">{array.ndim}I", *array.shape)
    return header + sizes + array.astype(array.dtype.newbyteorder(">")).tobytes()


@pytest.fixture
def read(source, out):
    """Gives the records by name, and the reading."""

    def scan(files, kind="auto", **options):
        write_files(source, files)
        table, reading, _ = take(source, out, kind, **options)
        return records(table), reading

    return scan


def pairs(found, split=None):
    own = [r for r in found.values() if split in (None, r["split"])]
    return sorted((r["image"].tobytes(), r.get("label")) for r in own)


def expected(rows=slice(None)):
    return sorted(zip(map(bytes, X[rows]), Y[rows].tolist(), strict=True))


def test_mnist_has_its_published_counts(out):
    table, reading, _ = take(public_data("mnist-idx"), out)
    counts = Counter(table.column("label"))
    assert [counts[n] for n in range(10)] == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert [(split.name, split.stop) for split in table.splits] == [("test", 10_000)]
    (image,) = table.schema.payloads
    assert (image.name, image.dtype, image.shape) == ("image", "uint8", (28, 28))
    assert reading.found == "IDX arrays of 10,000 rows in 2 files"


def test_the_example_stays_in_its_file_and_becomes_a_memory_map(source, out):
    count = example.make(source)
    table, *_ = take(source / "pictures.npz", out, label="y")
    assert len(table) == count and table.schema.classes == ("north", "east", "south", "west")
    assert STAGED not in {*table.column("image.path")}
    original = np.load(source / "pictures.npz")
    for record in feedrate.open(convert(table, "memmap", out), "test"):
        row = int(record["name"].removeprefix("pictures.npz/x_test[")[:-1])
        assert (record["image"] == original["x_test"][row]).all() and record["label"] == row % 4


A, B = slice(8), slice(8, 12)
TWO_SPLITS = {
    "keras": {"d.npz": npz(x_train=X[A], y_train=Y[A], x_test=X[B], y_test=Y[B])},
    "camel": {"d.npz": npz(True, trainX=X[A], trainY=Y[A, None], testX=X[B], testY=Y[B, None])},
    "a file a split": {"train.npz": npz(X=X[A], y=Y[A]), "test.npz": npz(X=X[B], y=Y[B])},
    "unnamed": {"train.npz": npz(arr_0=X[A], arr_1=Y[A]), "test.npz": npz(arr_0=X[B], arr_1=Y[B])},
    **{
        pattern: {
            pattern.format(split=split, field=field): write(array[rows])
            for split, rows in (("train", A), ("test", B))
            for field, array in (("images", X), ("labels", Y.astype("u1")))
        }
        for pattern, write in {
            "{field}_{split}.npy": npy,
            "{split}/{field}.npy.gz": lambda array: gzip.compress(npy(array)),
            "{field}/{split}.npy": npy,
            "k49-{split}-{field}.npz": lambda array: npz(arr_0=array),
            "raw/{split}-{field}.idx3-ubyte": idx,
        }.items()
    },
}


@pytest.mark.parametrize("files", TWO_SPLITS.values(), ids=TWO_SPLITS)
def test_usual_names_give_images_labels_and_splits(read, files):
    found, _ = read(files)
    assert (pairs(found, "train"), pairs(found, "test")) == (expected(A), expected(B))
    assert {r["split"] for r in read(files, splits=False)[0].values()} == {"train"}


@pytest.mark.parametrize(
    "pattern", ["{field}_{n}.npy", "part{n}/{field}.npy", "{field}/{n:03d}.npy", "{n}.npz"]
)
def test_files_with_the_same_arrays_are_shards(read, pattern):
    files = {}
    for n, rows in zip((1, 2, 10), (slice(5), slice(5, 10), slice(10, 12)), strict=True):
        for field, array in (("images", X), ("labels", Y)):
            whole = npz(images=X[rows], labels=Y[rows])
            files[pattern.format(field=field, n=n)] = (
                whole if "npz" in pattern else npy(array[rows])
            )
    assert pairs(read(files)[0]) == expected()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.npy": npy(X), "y.npy": npy(Y[A])}, '"x.npy" has 12 rows, but "y.npy" has 8'),
        (
            {
                "x_0.npy": npy(X),
                "x_1.npy": npy(X),
                "y_0.npy": npy(Y),
                "y_1.npy": npy(Y),
                "x_2.npy": npy(X),
            },
            '"x_2.npy" has no "y"',
        ),
        ({"x_0.npy": npy(X), "x_1.npy": npy(X), "y.npy": npy(Y)}, '"y.npy" has no "x"'),
        ({"d.npz": npz(x=X, y=Y, labels=Y)}, 'the label may be "y", "labels"'),
        ({"d.npz": npz(**{f"s{n}": X[0] for n in range(20)})}, r'20 arrays named like "s\*"'),
    ],
)
def test_arrays_that_do_not_pair_up_are_refused(read, files, message):
    with pytest.raises(FeedrateError, match=message):
        read(files)


def test_arrays_of_another_length_are_listed_and_the_options_choose(read, out):
    files = {"d.npz": npz(x=X, y=Y, valid_mask=Y > 1, score=Y / 4, mean=X[0], version=np.array(2))}
    found, reading = read(files)
    record = found["d.npz/x[3]"]
    assert record.keys() == {"split", "image", "label", "valid_mask", "score"}
    assert (record["split"], record["valid_mask"], record["score"]) == ("train", 1, 0.75)
    assert skipped(out).keys() == {"d.npz/mean", "d.npz/version"}
    assert '"d.npz/mean"' in " ".join(reading.notes)
    assert len(read(files, fields=("mean",), label="none")[0]) == 6
    assert read(files, fields=("x",), label="valid_mask")[0]["d.npz/x[4]"]["label"] == 1
    for options, message in (
        ({"fields": ("z",)}, 'names "z", but the arrays are "x"'),
        ({"fields": ("x", "mean")}, "has 12 rows, but"),
        ({"label": "score"}, "row 1: a label must be a whole number"),
        ({"label": "x"}, "one integer or one text"),
    ):
        with pytest.raises(FeedrateError, match=message):
            read(files, **options)


def test_text_labels_keep_their_numbers_under_a_limit(read):
    files = {"d.npz": npz(True, x=np.zeros((400, 2)), label=[f"c{n:03d}" for n in range(400)])}
    found, _ = read(files, limit=3)
    assert len(found) == 3 and all(name == f"d.npz/x[{r['label']}]" for name, r in found.items())
    assert read(files, label="none")[0]["d.npz/x[7]"]["label_"] == "c007"


@pytest.mark.parametrize("write", [npy, lambda a: npz(v=a), lambda a: npz(True, v=a)])
@pytest.mark.parametrize(
    ("dtype", "order"), [(">i4", "C"), ("<f2", "F"), (">f8", "F"), ("c8", "C")]
)
def test_any_byte_order_and_layout_is_exact(read, write, dtype, order, monkeypatch):
    monkeypatch.setattr(row_reader, "READ_BYTES", 100)
    noise = np.random.default_rng(1).bytes(7 * 6 * np.dtype(dtype).itemsize)
    array = np.frombuffer(noise, dtype).reshape(7, 2, 3).copy(order)
    array[0, 0, 0] = 1 if "i" in dtype else np.nan
    found, _ = read({"v.npy": write(array)})  # the content tells, whatever the extension
    little = array.astype(array.dtype.newbyteorder("<"))
    assert [found[name]["v"].tobytes() for name in sorted(found)] == [r.tobytes() for r in little]


def test_a_structured_array_gives_a_field_for_each_member(read):
    kinds = [("深さ", ">f4", (2,)), ("label", "u1"), ("note", "U4"), ("day", "M8[D]"), ("id", "u8")]
    with pytest.warns(UserWarning, match="format 3.0"):
        data = npy(np.array([([n, 0.5], n, "é" * n, n, 2**64 - 1) for n in range(3)], kinds))
    record = read({"t.npy": data})[0]["t.npy/深さ[2]"]
    assert record.pop("深さ").tolist() == [2, 0.5]
    assert record == {"split": "train", "label": 2, "note": "éé", "day": 2, "id": 2**64 - 1}


def test_pickles_are_refused_or_listed_and_never_opened(read, source, out):
    objects = np.array([Trap()] * 12)
    assert len(read({"d.npz": npz(x=X, meta=np.array(Trap()))})[0]) == 12
    assert "pickled" in skipped(out)["d.npz/meta"]
    for data in (npz(x=X, more=objects), npy(objects)):
        with pytest.raises(FeedrateError, match="pickled Python objects"):
            read({"d.npz": data})
    with pytest.raises(FeedrateError, match=r"data_batch_1.* a pickle.* binary version"):
        read({"data_batch_1": pickle.dumps(Trap())}, "arrays")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5", "a-idx3-ubyte.gz", "test_batch.bin"])
def test_a_file_with_only_the_extension_gets_one_line(read, name):
    with pytest.raises(FeedrateError, match=rf'{name}": expected .*, but found an HTML page\.$'):
        read({name: b"<!DOCTYPE html><p>Not found"})


def flipped(data):
    return data[:600] + bytes([data[600] ^ 1]) + data[601:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (npy(X)[:-1], "promises 1,424 bytes in all, but it holds 1,423"),
        (npy(X) + npy(X), "more than one array"),
        (gzip.compress(npy(X)[:-1]), "holds 1,423"),
        (gzip.compress(npy_header("u1", (9, 10**9))), "holds at most"),
        (npy_header("u1", (10**15, 0)), "its rows are empty"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "header is damaged"),
        (flipped(npz(x=X)), "Bad CRC"),
        (npz(x=X)[:-40], "cannot be read"),
    ],
    ids=range(8),
)
def test_a_damaged_file_is_refused(read, data, message):
    with pytest.raises(FeedrateError, match=rf"a\.npy.*{message}"):
        read({"a.npy": data})


def test_a_row_past_the_limit_is_refused_unread(source, out):
    with open(source / "a.npy", "wb") as file:
        file.truncate(file.write(npy_header("u1", (1, 3 * 10**9))) + 3 * 10**9)
    with pytest.raises(FeedrateError, match=r"each row has 3\.0 GB, past the limit"):
        take(source, out)


def test_memory_does_not_grow_with_a_compressed_array(source, monkeypatch):
    monkeypatch.setattr(row_reader, "READ_BYTES", 1 << 20)
    np.savez_compressed(source / "a.npz", x=np.zeros((400, 100_000), "u1"))
    tracemalloc.start()
    total = sum(values_of(record)["x"].size for record in kinds.read("arrays", Reading(source)))
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert total == 40_000_000 and peak < 8_000_000


@pytest.mark.parametrize("dtype", CODES)
def test_every_type_of_idx_is_exact_and_a_gzipped_copy_is_not_counted(read, out, dtype):
    array = (np.arange(24).reshape(4, 2, 3) * 5.25).astype(dtype)
    found, _ = read({"t10k-v-idx3": idx(array), "t10k-v-idx3.gz": gzip.compress(idx(array))})
    np.testing.assert_array_equal([found[name]["v"] for name in sorted(found)], array, strict=True)
    assert {r["split"] for r in found.values()} == {"test"} and [*skipped(out)] == [
        "t10k-v-idx3.gz"
    ]


def test_fuzzed_idx_is_refused_or_read_whole(source):
    random, path = np.random.default_rng(0), source / "a-idx3-ubyte"
    outcomes = Counter()
    tracemalloc.start()
    for attempt in range(200):
        data = bytearray(idx(X[..., 0].astype("i2")))
        for _ in range(random.integers(3)):
            data[random.integers(20)] = random.choice([0, 1, 2, 8, 12, 127, 255])
        data = data[: random.integers(len(data))] if attempt % 5 == 0 else data
        data += b"\0" * (attempt % 7 == 0)
        written = gzip.compress(data, mtime=0) if attempt % 2 else data
        path.write_bytes(written[: -random.integers(1, 12)] if attempt % 6 == 1 else written)
        try:
            items = kinds.read("arrays", Reading(path))
            rows = [values_of(item).popitem()[1] for item in items if isinstance(item, Incoming)]
        except FeedrateError as error:
            assert "a-idx3-ubyte" in str(error) and "\n" not in str(error)
            outcomes["refused"] += 1
        else:
            assert attempt % 6 != 1 and len(rows) == int.from_bytes(data[4:8])
            assert b"".join(r.astype(">i2").tobytes() for r in rows) == data[4 + 4 * data[3] :]
            outcomes["whole"] += 1
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < 8_000_000 and min(outcomes["whole"], outcomes["refused"]) > 25


PICTURES = np.random.default_rng(2).integers(0, 256, (3, 32, 32, 3), np.uint8)


def cifar(*labels):
    planes = PICTURES.transpose(0, 3, 1, 2)
    return b"".join(bytes(own) + p.tobytes() for *own, p in zip(*labels, planes, strict=True))


def names(count):
    return "".join(f"c{n}\n" for n in range(count)).encode() + b"\n"


def test_cifar_10(read):
    files = {f"c/{n}.bin": cifar([9, 0, 3]) for n in ("data_batch_1", "data_batch_2", "test_batch")}
    found, reading = read(files | {"c/batches.meta.txt": names(10), "c/readme.html": b"<html>"})
    assert Counter(r["split"] for r in found.values()) == {"train": 6, "test": 3}
    record = found["c/data_batch_2.bin/image[2]"]
    assert (record["image"] == PICTURES[2]).all() and reading.classes[record["label"]] == "c3"
    with pytest.raises(FeedrateError, match="offset 3,073: expected a CIFAR-10 label below 10"):
        read({"c/test_batch.bin": cifar([9, 10, 3])})


def test_cifar_100(read):
    files = {"train.bin": cifar([1, 2, 19], [99, 5, 6])}
    files |= {"fine_label_names.txt": names(100), "coarse_label_names.txt": names(20)}
    found, reading = read(files)
    record = found["train.bin/image[0]"]
    assert (record["label"], record["coarse_label"], len(reading.classes)) == (99, 1, 100)
    assert (record["image"] == PICTURES[0]).all()
    found, reading = read(files, label="coarse_label")
    assert (found["train.bin/image[2]"]["label"], len(reading.classes)) == (19, 20)


def test_a_file_a_sample_in_class_folders(read, out):
    arrays = {
        f"{s}/{c}/{n}.npy": X[: n + 1, 0, :, 0] / 2
        for s in ("train", "val")
        for c in "ab"
        for n in range(3)
    }
    files = {name: npy(array) for name, array in arrays.items()}
    found, reading = read(files | {"train/a/cut.npy": npy(X)[:-1], "train/a/notes.txt": b""})
    assert found.keys() == arrays.keys() and reading.classes == ("a", "b")
    for name, record in found.items():
        np.testing.assert_array_equal(record["data"], arrays[name], strict=True)
        assert name.startswith(f"{record['split']}/{reading.classes[record['label']]}/")
    assert "promises" in skipped(out)["train/a/cut.npy"] and len(skipped(out)) == 2
    assert "Each file is one sample" in reading.notes[0]


@pytest.mark.parametrize(
    "pattern", ["{field}/{n}.npy", "{n}_{field}.npy", "case{n}/{field}.npy", "all/{n}.npz"]
)
def test_a_sample_may_have_several_arrays_and_its_own_label(read, pattern):
    files = {}
    for n in range(12):
        own = {"image": X[n], "mask": X[n, :, :, 0] > 99, "label": Y[n]}
        for field, array in own.items():
            files[pattern.format(field=field, n=n)] = npz(**own) if "npz" in pattern else npy(array)
    found, reading = read(files)
    assert pairs(found) == expected() and reading.classes == ()
    assert all((r["mask"] == (r["image"][..., 0] > 99)).all() for r in found.values())


@pytest.mark.parametrize(
    ("names", "arrays", "count", "other"),
    [
        ("0 1 2", X[:3], 3, "rows"),
        ("0 1 2", [X[:4]] * 3, 12, "files"),
        ("part-0 part-1", [X[:, 0, 0]] * 2, 24, "files"),
        ("0 1", [X[:, 0, 0]] * 2, 2, "rows"),
        ("cat dog", [X[:5, 0, 0], X[:, 0, 0]], 17, "files"),
    ],
)
def test_one_sample_or_many_is_noted_and_can_be_stated(read, names, arrays, count, other):
    files = {f"{name}.npy": npy(array) for name, array in zip(names.split(), arrays, strict=True)}
    found, reading = read(files)
    assert len(found) == count and f"set records: {other}" in reading.notes[0]
    wanted = sum(map(len, arrays)) if other == "rows" else len(arrays)
    assert len(read(files, records=other)[0]) == wanted
