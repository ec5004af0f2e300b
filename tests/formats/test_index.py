"""`feedrate index`."""

import gzip
import struct
import tarfile

import pytest

from feedrate.cli import main
from making import MAGIC, convert, snapshot, table_of, write_files
from running import BIN, command
from sharding import packed, rec_bytes, rec_frames, tar_bytes, tfrecord_bytes, through_dali

TAR = tar_bytes({f"d/{n}.{e}": b"%d" % n * (n + 1) for n in range(3) for e in ("jpg", "cls")})
TFRECORD = tfrecord_bytes([{"x": b"%d" % n} for n in range(3)])


def index(*arguments):
    return main(["index", *map(str, arguments)])


@pytest.mark.parametrize(
    ("name", "data", "tool"),
    [("x.tar", TAR, "wds2idx"), ("x.tfrecord", TFRECORD, "tfrecord2idx")],
    ids=["tar", "tfrecord"],
)
def test_indices_equal_those_of_dalis_tools(source, name, data, tool):
    pytest.importorskip("nvidia.dali")
    write_files(source, {name: data})
    assert index(source / name) == 0
    command(BIN / tool, name, "theirs", cwd=source, check=True)
    assert (source / "x.idx").read_bytes() == (source / "theirs").read_bytes()


@pytest.mark.parametrize("format", ["tar", "tfrecord", "recordio"])
def test_the_lost_indices_of_our_own_shards_come_back(out, format):
    table = table_of(out, [b"abc", MAGIC, b"x" * 600], [1, 2, 3])
    folder = convert(table, format, out, shard_size=1)
    before = snapshot(folder)
    for path in folder.glob("train-*.idx"):
        path.unlink()
    assert index(folder) == 0
    after = snapshot(folder)
    for new, old in (("train.wids.json", "train.json"), ("train.dali.idx", "train.idx")):
        assert after.pop(new, None) == before.get(old)
    assert after == before


def test_dali_reads_awkward_members_through_the_index(source, capsys):
    keys = ["a b", "v1.0/" + "long" * 40, "link"]
    members = {
        f"{keys[0]}.JPG": b"A",
        f"{keys[1]}.jpg": b"B",
        "link.jpg": (tarfile.LNKTYPE, "a b.JPG"),
    }
    write_files(source, {"x.tar": tar_bytes(members | {f"{k}.cls": k[:1].encode() for k in keys})})
    assert index(source) == 0
    assert '"JPG;jpg", "cls"' in capsys.readouterr().out
    assert not (source / "train.wids.json").exists()
    where = {"paths": [str(source / "x.tar")], "index_paths": [str(source / "x.idx")]}
    found = through_dali(3, lambda readers: readers.webdataset(ext=["JPG;jpg", "cls"], **where))
    assert found == [(b"A", b"a"), (b"B", b"v"), (b"A", b"l")]


def test_wids_reads_the_shards(source, out):
    import wids

    write_files(source, {"a.tar": TAR, "b.tar": TAR})
    assert index(source) == 0
    out.mkdir()
    dataset = wids.ShardListDataset(
        str(source / "train.wids.json"), cache_dir=out, transformations=[]
    )
    assert [dataset[n][".jpg"].read() for n in range(len(dataset))] == [b"0", b"11", b"222"] * 2


def test_the_tfrecord_package_reads_tfds_shards_in_pieces(source):
    from tfrecord.reader import tfrecord_loader

    names = write_files(source, {f"a-train.tfrecord-0000{n}-of-00002": TFRECORD for n in range(2)})
    assert index(source) == 0
    for path in (str(source / name) for name in names):
        assert [r["x"] for r in tfrecord_loader(path, f"{path}.idx", shard=(1, 2))] == [b"1", b"2"]


def test_dali_reads_several_rec_files_through_one_index(source):
    first = rec_frames([packed(1, b"abc", id=7), packed(2, MAGIC + b"x", id=3)])
    write_files(source, {"a.rec": first, "b.rec": rec_bytes([(3, b"z")])})
    assert index(source / "b.rec", source / "a.rec") == 0
    assert (source / "a.idx").read_text() == "7\t0\n3\t36\n"
    paths, combined = [str(source / "a.rec"), str(source / "b.rec")], str(source / "train.dali.idx")
    assert through_dali(3, lambda readers: readers.mxnet(path=paths, index_path=[combined])) == [
        (data, struct.pack("<f", n)) for n, data in enumerate([b"abc", MAGIC + b"x", b"z"], 1)
    ]


def test_a_different_file_is_replaced_only_by_force(source, capsys):
    write_files(source, {"x.tfrecord": TFRECORD, "x.idx": b"mine"})
    assert (index(source), (source / "x.idx").read_bytes()) == (1, b"mine")
    assert "--force" in capsys.readouterr().err
    assert (index("--force", source), index(source)) == (0, 0)
    assert "up to date" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.tgz": gzip.compress(TAR)}, "compressed with gzip"),
        ({"x.tar": TAR[:2000]}, "cut short"),
        ({"x.tar": tar_bytes({})}, "holds no samples"),
        ({"x.tar": tar_bytes({"a.b c": b""})}, "DALI would misread"),
        ({"x.tar": tar_bytes({"a.jpg": (tarfile.SYMTYPE, "gone")})}, "DALI would misread"),
        ({"x.tfrecord": TFRECORD[:-1] + b"?"}, "fails its CRC"),
        ({"x.tar": TAR, "x.tfrecord": TFRECORD}, "would share"),
        ({"x.txt": b"hello"}, "but found text"),
    ],
)
def test_a_refusal_writes_nothing(source, capsys, files, message):
    write_files(source, files)
    assert index(*source.iterdir()) == 1
    assert message in capsys.readouterr().err
    assert snapshot(source) == files
