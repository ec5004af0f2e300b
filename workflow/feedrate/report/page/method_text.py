"""The page's account of the method: what each ranking timed, and what was checked."""

from collections.abc import Iterator
from typing import Any

from feedrate import console
from feedrate.adapters import CPU
from feedrate.adapters.access import SHUFFLED, SINGLE, slice_of
from feedrate.bench.cells import COLD, UNKNOWN, WARM
from feedrate.records.fields import CLIPS, DETECTION
from feedrate.records.roles import NOTHING, PICTURES, SOUND, VIDEO
from feedrate.records.windows import VIDEO_FRAMES, ReadOptions
from feedrate.report.rankings import Ranking
from feedrate.report.wording import undecoded_text

_CACHES = {
    COLD: "Cold: one epoch from the device, timed from before the loader is built.",
    WARM: "Warm: from the page cache, after a warm-up.",
    UNKNOWN: "Timed as if cold, but the cache's state could not be proven.",
}
_FIRST_PART = (
    "The source exceeds memory, so the first part of an epoch over all shards was timed, and "
    "projected to two epochs with the building of the loader."
)
_JITTERS = {"clip": "one colour jitter for the clip, ", "frame": "colour jitter for each frame, "}
_DECODERS = "torch decodes with Pillow, and dali and feedrate with their own decoders."
_CHECKS = {
    PICTURES: f"up to 200 of its pictures were compared with Pillow's. {_DECODERS}",
    DETECTION: "up to 200 of its pictures and their boxes were compared with a reference. "
    + _DECODERS,
    SOUND: "up to 200 of its sounds were compared with an exact resampling. torch and feedrate "
    "use libsndfile and soxr, and dali its own operators.",
    CLIPS: "some of its clips were compared with a reference: the colours closely, and every "
    "other modality exactly.",
    VIDEO: "some of its clips were compared with a plain decode from the start. torch and feedrate "
    "both decode with PyAV.",
    NOTHING: "up to 200 of its samples were compared with the stored values.",
}
_TRANSFORM_CHECK = (
    "torch ran the transform's own objects. For feedrate, up to 200 pictures were compared with "
    "the library's for the same random choices, and the choices with its own over many draws. "
    "dali ran its own operators: its shapes and types were checked, and its pixels only where "
    "nothing is random."
)


def describe_workload(workload: str, facts: dict[str, Any]) -> str:
    view, train = ReadOptions(**facts["view"]), workload == "train"
    if view.window and not facts["settings"].get(f"{workload}_function") and not view.transform:
        shifted = ", on a grid that each epoch shifts" if train else ""
        return f"Read windows of the arrays{shifted}. Each was compared with a slice of its tiles."
    if workload == "raw":
        return "The stored bytes copied into memory, with no decoding."
    if function := facts["settings"].get(f"{workload}_function"):
        return f"Read, and run {function.rpartition('/')[2]} on each sample."
    if explained := facts.get("explained", {}).get(workload):
        given = view.transform if train else view.eval_transform or view.transform
        ours = " ".join(explained.splitlines())
        return f"Read, decode, and apply {given.rpartition('/')[2]}. In feedrate.Loader: {ours}"
    crop = f"resize and crop the centre to {view.size}"
    if facts["subject"] == DETECTION:
        crop = f"resize to fit a square of {view.size}, pad"
    if train:
        crop = f"random resized crop to {view.size} and flip"
    flips = f", {_JITTERS.get(view.jitter, '')}and horizontal and vertical flips" if train else ""
    length = f"cut or pad to {view.seconds or 1:g} s"
    if view.seconds is None and facts.get("speech"):
        length = "pad to the longest in the batch"
    work = {
        PICTURES: f"Read, decode, {crop}.",
        DETECTION: f"Read, decode, {crop}, and move the boxes alike.",
        SOUND: f"Read, decode, mix down, resample to {view.sample_rate:,} Hz, and {length}.",
        CLIPS: f"Read and decode a window of {view.frames} frames{flips}.",
        VIDEO: f"Read, decode a clip of {view.seq_len or VIDEO_FRAMES} frames at a stride of "
        f"{view.stride or 1}, {crop}.",
        NOTHING: "Read, and turn arrays into tensors.",
    }[facts["subject"]]
    names = undecoded_text(workload, facts)
    return f"{work} Not decoded, but delivered as stored bytes: {names}." if names else work


def describe_timing(ranking: Ranking) -> str:
    row = ranking.first
    order = "Shuffled" if row["access"] == SHUFFLED else "In stored order"
    access = f"{order}, in batches of {row['batch_size']}."
    if row["access"] == SINGLE:
        access = "One random sample at a time, with nothing fetched ahead."
    elif records := slice_of(row["access"]):
        access = f"One request for records {records[0]:,} to {records[-1]:,}."
    if row["world_size"] > 1:
        access += " Rates are totals over the ranks."
    if row["device"] != CPU:
        access += " A batch counts once it has arrived on the GPU."
    return f"{access} {_CACHES[row['cache']] if row['projected'] is None else _FIRST_PART}"


def describe_cold_cache(ranking: Ranking) -> Iterator[str]:
    if ranking.first["cache"] != COLD or not ranking.passed:
        return
    if seen := [row["resident"] for row in ranking.passed if row["resident"] is not None]:
        yield f"At most {max(seen):.1%} of the data was cached when a trial began."
    read = [row["bytes_read"] for row in ranking.passed]
    yield f"Trials read {console.size(min(read))} to {console.size(max(read))} from the device."


def describe_check(facts: dict[str, Any]) -> str:
    where = "All loaders ran on the CPU."
    if facts.get("on_gpu"):
        where = "Every tensor was seen to be on the GPU, where dali and feedrate may also decode."
    if facts["settings"]["train_function"] or facts["settings"].get("eval_function"):
        return f"What your function made of them was not checked. {where}"
    if facts.get("explained"):
        return f"{_TRANSFORM_CHECK} {where}"
    return f"Outside raw, {_CHECKS[facts['subject']]} {where}"
