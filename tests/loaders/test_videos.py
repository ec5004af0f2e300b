"""Video files and folders of frames: what the scan makes of them, and their clips."""

import io
import zipfile

import av
import numpy as np
import pytest
from PIL import Image

import feedrate
import generated
from contents import check, subject
from examples.videos import drifting, write_video
from feedrate.loader import payload_file
from feedrate.media.video import check_video, open_container, plain_frames, timeline_of
from feedrate.sources.recode import recode
from feedrate.workloads.checking import psnr
from feedrate.workloads.video.clip import ClipReader
from making import convert, encoded, jpeg, records, skipped, take, write_files

FRAMES = drifting(40, 3, 64, 48)
UNEVEN = np.cumsum([1, 1, 4, 2] * 10).tolist()
VIDEOS = {
    "b-frames.mp4": {"g": "12", "bf": "3"},
    "open-gop.mp4": {"x264-params": "open-gop=1:keyint=9:bframes=3:b-adapt=0"},
    "uneven.mp4": {"times": UNEVEN, "g": "12"},
    "uneven.mkv": {"times": UNEVEN, "g": "12"},
    "hevc.mp4": {"codec": "libx265", "x265-params": "keyint=10:log-level=none"},
    "a.webm": {"g": "12"},
    "plain.avi": {"g": "12"},
    "b-frames.avi": {"g": "12", "bf": "2"},
    "h264.avi": {"codec": "libx264", "g": "12"},
    **{f"turned{turn}.mp4": {"rotation": turn} for turn in (90, 180, 270)},
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    root = tmp_path_factory.mktemp("videos")
    for number, (name, options) in enumerate(VIDEOS.items()):
        write_video(root / ("jump", "run")[number % 2] / name, FRAMES, **options)
    write_video(root / "run/short.mp4", FRAMES[:5])
    return root


@pytest.fixture(scope="module")
def table(source, tmp_path_factory):
    return take(source, tmp_path_factory.mktemp("out"))[0]


@pytest.fixture(scope="module")
def shards(table):
    return convert(table, "tar", table.path.parent)


def test_files_are_stored_unchanged_with_their_classes(source, shards):
    dataset = feedrate.open(shards)
    assert dataset.classes == ["jump", "run"] and len(dataset) == len(VIDEOS) + 1
    assert all(own["video"] == (source / own["name"]).read_bytes() for own in dataset)


@pytest.mark.parametrize("name", VIDEOS)
def test_every_clip_has_the_very_frames_of_a_plain_decode(source, name):
    file, reader = io.BytesIO(next(source.rglob(name)).read_bytes()), ClipReader(skips=True)
    plain = [frame.to_ndarray() for frame in plain_frames(file)]
    assert len(plain) == len(FRAMES)
    for start in range(len(FRAMES) - 6):
        wanted = range(start, start + 7, 1 + start % 3)
        found = [frame.to_ndarray() for frame in reader.frames(name, file, lambda _, w=wanted: w)]
        np.testing.assert_array_equal(found, [plain[number] for number in wanted])


@pytest.mark.parametrize("loader", ["feedrate", "torch"])
def test_a_loader_passes_the_check(shards, loader):
    outcome = check(
        *(
            subject(shards, loader, own, 4, seq_len=4, stride=2, size=32)
            for own in ("train", "eval")
        )
    )
    assert outcome.status == "ok", outcome.reason


def test_an_exported_loader_gives_the_same_clips(shards, tmp_path):
    one = subject(shards, "torch", "eval", 2, size=32, seq_len=4)
    (ranks, _) = generated.run(one, tmp_path / "loader.py", generated.epochs)
    (wanted,) = feedrate.Loader(shards, 99, "eval", size=32, seq_len=4, shuffle=False)
    found = {
        n: clip for r in ranks for b in r for n, clip in zip(b["index"], b["video"], strict=True)
    }
    assert sorted(found) == wanted["index"].tolist()
    assert all(psnr(clip, wanted["video"][n].numpy()) > 30 for n, clip in found.items())


def clips(folder, **arguments):
    (batch,) = feedrate.Loader(folder, 99, "eval", shuffle=False, size=42, **arguments)
    names = [own["name"].rpartition("/")[2] for own in feedrate.open(folder)]
    return dict(
        zip(
            names,
            zip(batch["video"].numpy(), batch["video_lengths"].tolist(), strict=True),
            strict=True,
        )
    )


@pytest.mark.parametrize("turn", [90, 180, 270])
def test_a_turned_video_comes_upright(shards, turn):
    clip, _ = clips(shards, seq_len=40)[f"turned{turn}.mp4"]
    expected = np.rot90(FRAMES[7][3:45, 11:53], turn // 90)
    assert psnr(clip[:, 7].transpose(1, 2, 0), expected) > 30


def test_a_short_video_is_padded_and_counted(source, shards, tmp_path):
    clip, length = clips(shards, seq_len=6, stride=2)["short.mp4"]
    assert (clip.shape, length) == ((3, 6, 42, 42), 3)
    assert (clip[:, 3:] == clip[:, 2:3]).all() and (clip[:, 1] != clip[:, 2]).any()
    assert take(source, tmp_path)[2].video_frames == [(5, 1), (40, len(VIDEOS))]


def test_of_a_large_video_only_a_part_is_read(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (150, 192, 192, 3), "u1")
    write_video(tmp_path / "source/a.mp4", noise, g="10", qp="0", preset="ultrafast")
    folder = convert(take(tmp_path / "source", tmp_path)[0], "tar", tmp_path)
    loader, read, readinto = (
        feedrate.Loader(folder, 1, "eval", seq_len=4, prefetch=1, threads=1),
        [],
        payload_file.PayloadFile.readinto,
    )
    monkeypatch.setattr(
        payload_file.PayloadFile, "readinto", lambda *own: read.append(readinto(*own)) or read[-1]
    )
    first, *later = (next(iter([*loader]))["video"] for _ in range(4))
    assert all((own == first).all() for own in later)
    assert 0 < sum(read) < 2 * (tmp_path / "source/a.mp4").stat().st_size


@pytest.mark.parametrize("name", ["b-frames.mp4", "uneven.mkv", "a.webm", "plain.avi"])
def test_a_cut_file_is_a_bad_sample(source, tmp_path, name):
    data = next(source.rglob(name)).read_bytes()
    write_files(
        tmp_path / "source",
        {name: data, f"cut-{name}": data[: len(data) * 9 // 10], "empty.mp4": b""},
    )
    assert [*records(take(tmp_path / "source", tmp_path, max_bad_percent=100)[0])] == [name]
    assert (
        "truncated" in skipped(tmp_path)[f"cut-{name}"]
        and "empty" in skipped(tmp_path)["empty.mp4"]
    )


def test_videos_beside_their_thumbnails_are_the_dataset(source, tmp_path):
    data = (source / "run/short.mp4").read_bytes()
    stems = [f"{name}/{number}" for name in ("cat", "dog") for number in range(3)]
    write_files(
        tmp_path / "source",
        {f"{s}.mp4": data for s in stems} | {f"{s}.jpg": jpeg(0) for s in stems},
    )
    assert [f.name for f in take(tmp_path / "source", tmp_path)[0].schema.fields] == [
        "video",
        "label",
    ]


def test_a_table_names_videos(source, tmp_path):
    data = (source / "run/short.mp4").read_bytes()
    write_files(
        tmp_path / "source",
        {"a.mp4": data, "b.mp4": data, "all.csv": b"path,label\na.mp4,x\nb.mp4,y\n"},
    )
    folder = convert(take(tmp_path / "source", tmp_path)[0], "zarr", tmp_path)
    (batch,) = feedrate.Loader(folder, size=16)
    assert batch["video"].shape == (2, 3, 16, 16, 16) and sorted(batch["label"].tolist()) == [0, 1]


def test_a_folder_of_frames_is_a_video(tmp_path):
    def frames(folder, numbers, kind):
        return {
            f"{folder}/img_{n}.{kind}": encoded(Image.fromarray(FRAMES[n]), kind) for n in numbers
        }

    files = frames("jump/a", range(1, 13), "jpeg") | frames("run/b", range(12), "png")
    write_files(tmp_path / "source", files | frames("run/gap", [1, 2, 4], "png"))
    table = take(tmp_path / "source", tmp_path, seq_len=4, max_bad_percent=100)[0]
    assert "missing" in skipped(tmp_path)["run/gap"] and table.schema.classes == ("jump", "run")
    archive = zipfile.ZipFile(io.BytesIO(records(table)["jump/a"]["video"]))
    assert [archive.read(own) for own in archive.namelist()] == [*files.values()][:12]
    folder = convert(table, "tar", tmp_path)
    outcome = check(
        *(subject(folder, own, "train", seq_len=4, size=32) for own in ("feedrate", "torch"))
    )
    assert outcome.status == "ok", outcome.reason


def test_a_variant_has_close_key_frames_and_is_upright(table, tmp_path):
    small = records(
        recode(table, "h264", 24, tmp_path, tmp_path / "t.parquet", keyframe_interval=5)
    )
    for name, own in small.items():
        container, stream = open_container(io.BytesIO(own["video"]))
        is_turned = name.endswith(("90.mp4", "270.mp4"))
        assert (stream.width, stream.height) == ((24, 32) if is_turned else (32, 24))
        count = 5 if "short" in name else 40
        assert check_video(own["video"]) == ("mp4", count)
        assert len(timeline_of(container, stream).keys) >= count // 5


def test_a_stride_is_a_whole_number(shards):
    with pytest.raises(ValueError, match="stride must be a whole number"):
        feedrate.Loader(shards, stride=[2, 2])
    with pytest.raises(ValueError, match="window is for large arrays"):
        feedrate.Loader(shards, window=4)


def test_a_piece_that_starts_in_an_open_group_of_frames_is_whole(tmp_path):
    groups = "open-gop=1:keyint=10:min-keyint=10:scenecut=0:bframes=3:b-adapt=0"
    write_video(tmp_path / "whole.mp4", FRAMES, **{"x264-params": groups})
    with av.open(tmp_path / "whole.mp4") as whole, av.open(tmp_path / "piece.mkv", "w") as piece:
        stream, keys = piece.add_stream_from_template(whole.streams.video[0]), 0
        for packet in whole.demux():
            if (keys := keys + packet.is_keyframe) > 1 and packet.size:
                packet.stream = stream
                piece.mux(packet)
    assert check_video((tmp_path / "piece.mkv").read_bytes()) == ("mkv", 30)
