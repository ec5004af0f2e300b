"""TartanAir's trajectories and annotation JSON as sources."""

import io
import json
import shutil
import struct
import zipfile
from itertools import groupby

import cv2
import numpy as np
import pytest

from examples import clips, clips_json
from feedrate import limits
from feedrate.errors import FeedrateError
from feedrate.records.fields import CLIPS
from feedrate.records.windows import ReadOptions, window_starts
from making import public_data, records, skipped, take, write_files

V1 = ["image_left", "depth_left", "flow_flow", "flow_mask", "seg_left"]


def trajectory(folder, length, numbers=None):
    """Gives its frames as an annotation JSON lists them."""
    frames = []
    for n in numbers or range(length):
        files = clips_json.files_of(0, n, n + 1 == length)
        write_files(folder, dict(files.values()))
        frames.append({f"{k}_rel_path": f"{folder.name}/{path}" for k, (path, _) in files.items()})
    return frames


def annotate(path, **videos):
    path.write_text(json.dumps({"type": "video", "ann": videos}))
    return path


def groups(table):
    rows = groupby(table.rows(), lambda row: row.group)
    return sorted([int(row.name[-6:]) for row in own] for _, own in rows)


def windows(table, **options):
    """Each as the names of its frames."""
    view, rows = ReadOptions(**options), [*table.rows()]
    needed = {*view.choose([field.name for field in table.schema.fields])}
    complete = np.array([needed <= row.values.keys() for row in rows])
    starts = window_starts(np.array([row.group for row in rows]), complete, view.frames)
    return {tuple(row.name for row in rows[start : start + view.frames]) for start in starts}


def decoded(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_a_frames_flow_carries_it_onto_the_next(source, out):
    count = clips.make(source)
    table, _, _ = take(source, out, modalities=("image",))
    assert (len(table), table.schema.content, skipped(out)) == (count, CLIPS, {})
    assert groups(table) == sorted([*range(length)] for length in clips.LENGTHS)
    roles = "image depth flow seg pose".split()
    assert [field.name for field in table.schema.fields] == [f"{r}_lcam_front" for r in roles]
    found = records(table)
    one, other, last = (found[f"Waves/Data_easy/P001/{n:06d}"] for n in (4, 5, 19))
    flow = (decoded(one["flow_lcam_front"])[..., :2].astype(np.float32) - 32768) / 64
    grid = np.dstack(np.meshgrid(np.arange(64), np.arange(48))).astype(np.float32)
    back = cv2.remap(decoded(other["image_lcam_front"]), grid + flow, None, cv2.INTER_LINEAR)
    assert np.abs(back.astype(int) - decoded(one["image_lcam_front"]))[3:-3, 3:-3].max() <= 4
    depth = decoded(one["depth_lcam_front"]).view("<f4")[..., 0]
    assert (depth == clips.frame(1, 4).depth).all()
    assert one["pose_lcam_front"].tolist() == [0, 5, -6.5, 0, 0, 0, 1]
    assert "flow_lcam_front" not in last


def test_a_real_trajectory_has_four_frames_and_three_flows(out):
    folder = public_data("tartanair-v2") / "P000"
    table, reading, _ = take(folder, out)
    assert reading.found.endswith(
        "1 video, 4 frames (image_lcam_front 4, depth_lcam_front 4, flow_lcam_front 3)"
    )
    flow = (folder / "flow_lcam_front/000002_000003_flow.png").read_bytes()
    assert records(table)["P000/000002"]["flow_lcam_front"] == flow
    assert len(windows(table)) == 2


def test_folders_json_and_zip_give_the_same_frames(source, out, monkeypatch):
    count, opened, real = clips_json.make(source), [], zipfile.ZipFile
    monkeypatch.setattr(zipfile, "ZipFile", lambda path: opened.append(path) or real(path))
    table, _, _ = take(source, out)
    assert (len(table), len(opened), skipped(out)) == (count, 1, {})
    assert [(f.name, f.media) for f in table.schema.fields] == [
        (name, ("png",) if name == "image_left" else ("npy",)) for name in V1
    ]
    named = records(table)
    with real(source / "waves.zip") as archive:
        archive.extractall(source)
    (source / "train_ann.json").unlink()
    assert records(take(source, out / "folders")[0]) == named


@pytest.mark.parametrize("annotated", [False, True])
def test_no_window_crosses_a_gap_or_a_video(source, out, annotated):
    frames = trajectory(source / "a", 9, [0, 1, 2, 5, 6, 7, 8]), trajectory(source / "b", 2)
    path = annotate(source / "clips.json", a=frames[0], b=frames[1]) if annotated else source
    table, reading, _ = take(path, out)
    assert sorted(map(len, groups(table))) == [2, 3, 4]
    assert len(windows(table, seq_len=3)) == 2 and "missing before" in reading.notes[0]


def test_a_list_of_every_second_frame_has_no_gaps(source, out):
    path = annotate(source / "clips.json", a=trajectory(source / "a", 9, [0, 2, 4, 6]))
    assert groups(take(path, out)[0]) == [[0, 1, 2, 3]]


@pytest.mark.parametrize("limit", [1, 13, 14, 33, 100])
def test_limit_counts_whole_windows(source, out, limit):
    clips_json.make(source)
    view = {"num_seq": 2, "seq_len": 2, "modalities": ("image", "flow")}
    table, _, spooled = take(source, out, limit=limit, **view)
    kept = windows(table, **view)
    assert len(kept) == min(limit, 42 - 3 * 4) and len(table) + spooled.left_out == 42
    for names in kept:
        assert names == tuple(f"{names[0][:-6]}{int(names[0][-6:]) + n:06d}" for n in range(4))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("depth.npy", npy(np.zeros(4))[:-1], "159 bytes, whose header says 160"),
        ("depth.npy", npy(np.array([{}])), "pickled"),
        ("depth.npy", b"\x93NUMPY\1\0\4\0{((\n", "header cannot be read"),
        ("depth.npy", b"<html>", "found an HTML page"),
        ("depth.npy", npy(np.zeros(9000)), "past the limit"),
        ("depth.png", clips.png(np.eye(64, dtype=np.uint8))[:70], "broken PNG"),
        ("gone.npy", None, "no"),
    ],
    ids=range(7),
)
def test_a_bad_file_costs_its_frame_one_modality(
    source, out, monkeypatch, zipped, name, data, words
):
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 70_000)
    frames = trajectory(source / "a", 5)
    frames[2]["depth_left_rel_path"] = "a.zip@/" * zipped + name
    write_files(source, {name: data} if data else {})
    with zipfile.ZipFile(source / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name if data else "other", data or b"")
    table, _, spooled = take(annotate(source / "clips.json", a=frames), out)
    assert spooled.bad == 1 and words in spooled.examples[0][1]
    assert {*V1} - records(table)["a/000002"].keys() == {"depth_left"}
    assert windows(table) == {("a/000000", "a/000001")}


@pytest.mark.parametrize("damage", ["bit", "size", "cut"])
def test_a_damaged_archive_is_refused_by_name(source, out, damage):
    with zipfile.ZipFile(source / "a.zip", "w") as archive:
        archive.writestr("depth.npy", npy(np.zeros(9000)))
        archive.writestr("bomb.png", bytes(1 << 20), zipfile.ZIP_DEFLATED)
    data = bytearray((source / "a.zip").read_bytes())
    if damage == "bit":
        data[60_000] ^= 1
    if damage == "size":
        struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, 100)
    (source / "a.zip").write_bytes(data[:-30] if damage == "cut" else data)
    frame = {"depth_rel_path": "a.zip@/depth.npy", "image_rel_path": "a.zip@/bomb.png"}
    words = {"bit": "depth.npy.*CRC", "size": "bomb.png.*CRC", "cut": "as a zip"}[damage]
    with pytest.raises(FeedrateError, match=rf"a\.zip.*{words}"):
        take(annotate(source / "clips.json", a=[frame]), out)


def test_poses_that_do_not_fit_and_other_files_are_listed(source, out):
    trajectory(source / "P0", 3)
    others = {
        "pose_right.txt": b"1 2\n3 4\n",
        "imu/acc.npy": b"",
        "flow/000000_000002_flow.npy": b"",
    }
    write_files(source / "P0", others | {"pose_left.txt": b"1 2\n3 4\n5 6e-1\n"})
    assert records(take(source, out)[0])["P0/000002"]["pose_left"].tolist() == [5, 0.6]
    assert skipped(out) == {
        "P0/pose_right.txt": "2 poses for frames 0 to 2",
        "P0/imu/acc.npy": "not a frame of a trajectory",
        "P0/flow/000000_000002_flow.npy": "a flow to other than the next frame",
    }


def test_a_frames_other_keys_are_kept(source, out):
    frames = trajectory(source / "a", 3)
    frames[1] |= {"label": "fog", "pose": [1, 2.5], "seg_left_rel_path": None}
    found = records(take(annotate(source / "clips.json", a=frames), out)[0])
    assert json.loads(found["a/000001"]["extra"]) == {"label": "fog", "pose": [1, 2.5]}
    assert found["a/000000"]["extra"] == "{}" and "seg_left" not in found["a/000001"]


def test_several_files_are_splits_and_no_frame_is_stored_twice(source, out):
    train, val = trajectory(source / "a", 2), trajectory(source / "b", 3)
    annotate(source / "train_ann.json", v=train)
    annotate(source / "val_ann.json", v=val[:2])
    table, _, _ = take(source, out)
    assert [(s.name, s.stop - s.start) for s in table.splits] == [("train", 2), ("val", 2)]
    assert "named by no frame" in skipped(out)["b/image_left/000002_left.png"]
    annotate(source / "train_ann_debug.json", v=train[:1])
    with pytest.raises(FeedrateError, match=r"train_ann_debug\.json.* both name .*option files"):
        take(source, out)
    assert len(take(source, out, files="*_ann.json")[0]) == 4


def test_root_is_asked_for_when_no_file_is_found(source, out, tmp_path):
    path = shutil.move(annotate(source / "clips.json", a=trajectory(source / "a", 2)), tmp_path)
    with pytest.raises(FeedrateError, match=r"000000_left\.png.*option root"):
        take(tmp_path / path, out)
    assert len(take(tmp_path / path, out, root=str(source))[0]) == 2


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"type": "image", "ann": {}}, 'type "image"'),
        ({"ann": []}, 'expected "ann"'),
        ({"ann": {"a": ["x.png"]}}, "list of objects"),
        ({"ann": {"a": [{"image_rel_path": 3}]}}, "frame 0 .* must be a path"),
    ],
)
def test_another_kind_of_json_is_refused(source, out, document, words):
    (source / "clips.json").write_text(json.dumps(document))
    with pytest.raises(FeedrateError, match=words):
        take(source / "clips.json", out)
