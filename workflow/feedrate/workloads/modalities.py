"""Decodes one modality of one frame to `[H, W, C]`, exactly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedrate.durable import Buffer
from feedrate.media.decoding import open_image, open_stored, to_rgb
from feedrate.media.rgb import fit
from feedrate.records.roles import DEPTH, FLOW
from feedrate.workloads.arrays import stored_array
from feedrate.workloads.spec import Input

FLOW_ZERO, FLOW_STEPS = 32768, 64  # TartanAir v2 stores flow as 16-bit fixed point
_MOST_CHANNELS = 4


def is_npy(data: Buffer) -> bool:
    return data[:6] == b"\x93NUMPY"


def channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= _MOST_CHANNELS < shape[2]


def as_stored(field: Input, data: Buffer) -> NDArray[Any]:
    """The values as the file has them, with the channels last and in the order R, G, B, A."""
    if field.shape is not None or is_npy(data):
        array = stored_array(field, data)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return np.moveaxis(array, 0, -1) if channels_first(array.shape) else array
    if not (data[1:4] == b"PNG" and data[24] == 16):
        image = open_stored(data)[0]
        if image.format not in ("TIFF", "PPM", "JPEG2000") or image.mode not in ("RGB", "RGBA"):
            pixels = np.asarray(image)
            return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    import cv2  # where colours have 16 bits, Pillow would keep only the upper 8

    deep = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if deep is None:
        raise ValueError("a broken image")
    return deep if deep.ndim == 2 else deep[..., [2, 1, 0, 3][: deep.shape[2]]]


def colours(field: Input, data: Buffer) -> Image.Image:
    """As stored: turning a frame by its EXIF would part it from its depth and flow."""
    if field.kind == "array" or is_npy(data):
        pixels = as_stored(field, data)
        if pixels.dtype != np.uint8:
            raise ValueError(f"{field.name} is {pixels.dtype}, and colours must be uint8")
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return to_rgb(fit(image, data)[0])
    return to_rgb(open_image(data)[0])


def modality_values(field: Input, data: Buffer) -> dict[str, NDArray[Any]]:
    """For all but colours. Flow in a PNG brings a second output, its mask."""
    stored = as_stored(field, data)
    if stored.ndim not in (2, 3):
        raise ValueError(f"{field.name} has the shape {stored.shape}, and not [H, W] or [H, W, C]")
    stored = stored if stored.ndim == 3 else stored[..., None]
    form = (stored.dtype.name, stored.shape[2]) if data[1:4] == b"PNG" else None
    if field.role == DEPTH and form == ("uint8", 4):  # the bytes of a float32, as B, G, R, A
        import cv2

        stored = cv2.cvtColor(stored, cv2.COLOR_RGBA2BGRA).view("<f4")
    elif field.role == FLOW and form == ("uint16", 3):
        flow = np.empty((*stored.shape[:2], 2), np.float32)
        flow[..., 0], flow[..., 1] = stored[..., 2], stored[..., 1]
        flow -= FLOW_ZERO
        flow /= FLOW_STEPS
        return {field.name: flow, mask_name(field): stored[..., :1].astype(np.uint8)}
    elif field.role == FLOW and (stored.shape[2] != 2 or stored.dtype.kind not in "if"):
        raise ValueError(
            f"{field.name} has {stored.shape[2]} channels of {stored.dtype}, and flow must be two "
            "signed ones or TartanAir's 16-bit PNG"
        )
    return {field.name: stored}


def mask_name(field: Input) -> str:
    return f"{field.name}/mask"
