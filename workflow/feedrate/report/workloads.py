"""What each workload did to this dataset's samples, and what was checked, in words."""

from typing import Any

from feedrate.records.fields import CLIPS, DETECTION
from feedrate.records.windows import View
from feedrate.workloads.subjects import NOTHING, PICTURES, SOUND

_JITTERS = {"clip": "one colour jitter for the clip, ", "frame": "colour jitter for each frame, "}
_PIXELS = (
    "up to 200 of its pictures were compared with Pillow's. torch decodes with Pillow, and dali "
    "and feedrate with their own decoders."
)
_CHECKS = {
    PICTURES: _PIXELS,
    DETECTION: _PIXELS.replace("pictures were", "pictures and their boxes were").replace(
        "Pillow's.", "a reference."
    ),
    SOUND: "up to 200 of its sounds were compared with an exact resampling. torch and feedrate "
    "use libsndfile and soxr, and dali its own operators.",
    CLIPS: "some of its clips were compared with a reference: the colours closely, and every "
    "other modality exactly.",
    NOTHING: "up to 200 of its samples were compared with the stored values.",
}


def about(workload: str, facts: dict[str, Any]) -> str:
    view, train = View(**facts["view"]), workload == "train"
    if workload == "raw":
        return "The stored bytes copied into memory, with no decoding."
    if train and (function := facts["settings"]["train_function"]):
        return f"Read, and run {function.rpartition('/')[2]} on each sample."
    crop = "random resized crop to 224 and flip" if train else "resize and crop the centre to 224"
    flips = f", {_JITTERS.get(view.jitter, '')}and horizontal and vertical flips" * train
    return {
        PICTURES: f"Read, decode, {crop}.",
        DETECTION: f"Read, decode, {crop}, and move the boxes alike.",
        SOUND: f"Read, decode, mix down, resample to {view.sample_rate:,} Hz, and cut or pad to "
        f"{view.seconds:g} s.",
        CLIPS: f"Read and decode a window of {view.frames} frames{flips}.",
        NOTHING: "Read, and turn arrays into tensors. There is nothing to decode or augment.",
    }[facts["subject"]]


def checked(facts: dict[str, Any]) -> str:
    where = "All loaders ran on the CPU."
    if facts.get("on_gpu"):
        where = "Every tensor was seen to be on the GPU, where dali and feedrate may also decode."
    if facts["settings"]["train_function"]:
        return f"What your function made of them was not checked. {where}"
    return f"Outside raw, {_CHECKS[facts['subject']]} {where}"
