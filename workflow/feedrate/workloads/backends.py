"""The decoder of each content: as a DataLoader's user would write it, and with our kernels."""

from feedrate.records.fields import CLIPS
from feedrate.records.roles import NOTHING, PICTURES, SOUND, VIDEO
from feedrate.workloads.clips.native import NativeClips
from feedrate.workloads.clips.pillow import PillowClips
from feedrate.workloads.decoder import Decoder
from feedrate.workloads.function import BatchSeededFunction, UserFunction
from feedrate.workloads.pictures.native import NativePictures
from feedrate.workloads.pictures.pillow import PillowPictures
from feedrate.workloads.sound.decoder import NativeSound, SoundfileSound
from feedrate.workloads.spec import FUNCTION_CONTENT, TRANSFORM_CONTENT, Workload
from feedrate.workloads.transforms.library import BatchSeededTransform
from feedrate.workloads.transforms.native import NativeTransform, PartlyNativeTransform
from feedrate.workloads.video.decoder import PyAvVideo
from feedrate.workloads.video.native import NativeVideo

LIBRARY_DECODERS: dict[str, type[Decoder]] = {
    NOTHING: Decoder,
    PICTURES: PillowPictures,
    CLIPS: PillowClips,
    SOUND: SoundfileSound,
    VIDEO: PyAvVideo,
    FUNCTION_CONTENT: BatchSeededFunction,
    TRANSFORM_CONTENT: BatchSeededTransform,
}
_NATIVE_DECODERS: dict[str, type[Decoder]] = {
    NOTHING: Decoder,
    PICTURES: NativePictures,
    CLIPS: NativeClips,
    SOUND: NativeSound,
    VIDEO: NativeVideo,
    FUNCTION_CONTENT: UserFunction,
}


def native_decoder(workload: Workload) -> Decoder:
    if workload.content != TRANSFORM_CONTENT:
        return _NATIVE_DECODERS[workload.content](workload)
    from feedrate.workloads.transforms.translate import translated  # it imports torchvision

    workload = translated(workload)
    in_python = any(view.rest for view in workload.views)
    return (PartlyNativeTransform if in_python else NativeTransform)(workload)
