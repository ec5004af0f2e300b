"""What the workloads give is right by what the data means, with none of our code to judge it."""

import json

import cv2
import numpy as np
import pytest
import soundfile

import feedrate
from contents import check, delivered, subject
from examples import audio, clips, coco
from feedrate.adapters import LOADERS
from making import convert, public_data, take

pytestmark = pytest.mark.parametrize("loader", LOADERS)


def warp_error(images, flow, valid=True):
    """How far the second frame, fetched from where the flow points, is from the first."""
    first, second = (images[:, n].transpose(1, 2, 0).astype(np.float32) for n in (0, 1))
    height, width = first.shape[:2]
    y, x = np.mgrid[:height, :width].astype(np.float32)
    x, y = x + flow[0], y + flow[1]
    inside = (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1) & valid
    return np.abs(cv2.remap(second, x, y, cv2.INTER_LINEAR) - first)[inside].mean()


def assert_warps(sample, image, flow, margin, valid=True):
    own = sample[flow][:, 0]
    right = warp_error(sample[image], own, valid)
    for signs in ((-1, 1), (1, -1)):
        wrong = own * np.array(signs, np.float32)[:, None, None]
        assert warp_error(sample[image], wrong, valid) > margin * right


@pytest.mark.parametrize(
    ("content", "image", "flow"),
    [("clips", "image_lcam_front", "flow_lcam_front"), ("clips_json", "image_left", "flow_flow")],
)
def test_a_flipped_flow_still_warps_one_frame_onto_the_next(stored, loader, content, image, flow):
    samples = delivered(subject(stored(content, "tar"), loader, "train"))
    for sample in samples:
        assert sample[image].shape == (3, 2, clips.HEIGHT, clips.WIDTH)
        assert_warps(sample, image, flow, margin=3)
    first_video = [s[flow][:, 0, 0, 0] for s in samples if abs(s[flow][0, 0, 0, 0]) == 1.5]
    assert {(*map(float, own),) for own in first_video} == {
        (x, y) for x in (1.5, -1.5) for y in (0.75, -0.75)
    }


def test_real_tartanair_flow_warps_and_its_depth_is_exact(out, loader):
    source = public_data("tartanair-v2")
    folder = convert(take(source, out)[0], "tar", out)
    paths = sorted(source.glob("P000/depth*/*.png"))
    depths = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED).view("<f4")[..., 0] for path in paths]
    flipped = [depth[::y, ::x].tobytes() for depth in depths for y in (1, -1) for x in (1, -1)]
    seen = set()
    for sample in delivered(subject(folder, loader, "train", 2), epochs=4):
        valid = sample["flow_lcam_front/mask"][0, 0] == 0
        assert_warps(sample, "image_lcam_front", "flow_lcam_front", 1.3, valid)
        seen.add(flipped.index(sample["depth_lcam_front"][0, 0].tobytes()) % 4)
    assert len(seen) > 2


@pytest.mark.parametrize(("jitter", "shared"), [("clip", True), ("frame", False)])
def test_colour_jitter_is_shared_by_the_clip_or_drawn_for_each_frame(
    stored, loader, jitter, shared
):
    samples = delivered(subject(stored("clips", "tar"), loader, "train", jitter=jitter))
    means = np.array([sample["image_lcam_front"].mean(axis=(0, 2, 3)) for sample in samples])
    assert means[:, 0].std() > 15
    assert (np.abs(means[:, 0] - means[:, 1]).mean() < 3) == shared


@pytest.mark.parametrize("format", ["files", "tfrecord"])
def test_boxes_still_cover_their_objects(stored, loader, format):
    samples, found = delivered(subject(stored("coco", format), loader, "train"), epochs=2), 0
    assert any(len(sample["boxes"]) == 0 for sample in samples)
    for sample in samples:
        boxes = dict(zip(sample["classes"].tolist(), sample["boxes"], strict=True))
        for category, colour in coco.COLOURS.items():
            like = np.abs(sample["image"] - np.array(colour)[:, None, None]).max(axis=0) < 90
            rows, columns = (np.flatnonzero(like.sum(axis=axis) > 4) for axis in (1, 0))
            if min(len(rows), len(columns)) > 8:
                seen = (columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
                assert np.abs(boxes[category] - seen).max() < 4
                found += 1
            elif category in boxes:
                assert min(boxes[category][2:] - boxes[category][:2]) < 16
    assert found > 100


def test_tones_keep_their_pitch_and_level_at_any_rate_and_width(stored, loader):
    folder = stored("audio", "tar")
    samples = delivered(subject(folder, loader, "train", seconds=0.2, sample_rate=12_000))
    assert len(samples) == 30
    for sample in samples:
        spectrum = np.abs(np.fft.rfft(sample["audio"])) / 1200
        assert (
            5 * spectrum.argmax() == audio.PITCHES[feedrate.open(folder).classes[sample["label"]]]
        )
        assert spectrum.max() == pytest.approx(0.4, abs=0.01)


def test_noise_at_the_wanted_rate_is_unchanged_and_padded_with_silence(source, out, loader):
    wave = np.random.default_rng(0).integers(-(2**15), 2**15, 900, np.int16)
    soundfile.write(source / "noise.wav", wave, 16_000)
    folder = convert(take(source, out)[0], "files", out)
    (sample,) = delivered(subject(folder, loader, "eval", seconds=0.1))
    assert np.array_equal(sample["audio"], np.pad(wave / 2**15, (0, 700)))


def test_broadband_audio_is_filtered_or_the_row_says_that_it_is_not(source, out, loader):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (30_000, 6))
    soundfile.write(source / "noise.flac", noise, 44_100, "PCM_24")
    outcome = check(
        subject(convert(take(source, out)[0], "tar", out), loader, "train", seconds=0.5)
    )
    assert outcome.status == ("unsupported" if loader == "dali" else "ok"), outcome.reason
    assert ("without a filter" in outcome.reason) == (loader == "dali")


def test_modalities_of_other_names_and_layouts_move_together_and_stay_exact(source, out, loader):
    values = np.arange(30_000, 30_048, dtype=np.uint16).reshape(6, 8)
    np.save(source / "disp.npy", values[None].astype(np.float64))
    np.save(source / "flow.npy", np.stack([values, values]).astype(np.float32))
    cv2.imwrite(str(source / "normal.tif"), np.dstack([values] * 3))
    cv2.imwrite(str(source / "depth.tif"), values)
    files = {"left_disp": "disp.npy", "optical_flow": "flow.npy", "normal": "normal.tif"}
    frames = [{f"{key}_rel_path": file for key, file in (files | {"z": "depth.tif"}).items()}] * 20
    (source / "a.json").write_text(json.dumps({"type": "video", "ann": {"v": frames}}))
    folder = convert(take(source / "a.json", out)[0], "tar", out)
    for sample in delivered(subject(folder, loader, "train")):
        x, y = np.sign(sample["optical_flow"][:, 0, 0, 0]).astype(int)
        for name in (*files, "z"):
            assert (np.abs(sample[name]) == values[::y, ::x]).all(), name
