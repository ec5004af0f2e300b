"""Meta's SPDL: a pipeline of threads, on loose files and tar."""

from typing import Any

from feedrate.peers import ENVS
from feedrate.plugins import Task, Unsupported

TITLE = "SPDL"
FORMATS = ("files", "tar")
LIBRARIES = ("spdl.pipeline", "spdl.io")
REQUIREMENTS = ENVS / "spdl.txt"
S3 = True
DEFAULTS = {"decoder": "ffmpeg", "prefetch": 3}
IDLE = {"scaled_decoding": ("decoder", "ffmpeg")}


def _has_ffmpeg() -> bool:
    """Asking loads it."""
    import spdl.io

    try:
        spdl.io.demux_config()
    except RuntimeError:
        return False
    return True


def _refuse(task: Task) -> None:
    if task.format == "tar" and task.world_size > 1:
        raise Unsupported("it reads a tar file from start to end, and not a rank's records")
    if task.settings.get("decoder") == "ffmpeg" and not _has_ffmpeg():
        raise Unsupported(f"its decoder needs FFmpeg's libraries: see the top of {REQUIREMENTS}")


def choices(task: Task) -> dict[str, list[Any]]:
    _refuse(task)
    settings: dict[str, list[Any]] = {"threads": [task.cores, 2 * task.cores], "prefetch": [2]}
    if not task.image and not task.needs_collate:  # such threads mostly wait for the GIL
        settings["threads"] = [*dict.fromkeys([task.cores, 1, 4 * task.cores])]
    if isinstance(task.path, str):
        settings = {"requests": [32, 128] if task.format == "files" else [8, 32]} | settings
    if task.format == "tar" and task.shuffle:
        settings["shuffle_buffer"] = [8 * task.batch_size]
    if task.image and not task.needs_collate:
        settings["decoder"] = ["pillow", *["ffmpeg"] * _has_ffmpeg()]
    if task.image:
        settings["scaled_decoding"] = [True]
    return settings


def prepare(task: Task) -> None:
    """Loads the code, and finds the credentials. It reads nothing."""
    loader(task)


def loader(task: Task) -> Any:
    from feedrate.peers.spdl.epochs import Epochs

    _refuse(task)
    return Epochs(task)
