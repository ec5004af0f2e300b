"""EXIF orientation. Loaders crop the stored image and turn only the small result."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from feedrate.durable import Buffer

_TAG = 0x0112


class Crop(NamedTuple):
    x: int
    y: int
    width: int
    height: int
    flip: bool = False


class Turn(NamedTuple):
    """From stored to upright: swap the axes, then mirror."""

    swap: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def upright_size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.swap else (width, height)

    def stored_crop(self, crop: Crop, stored_width: int, stored_height: int) -> Crop:
        width, height = self.upright_size(stored_width, stored_height)
        x = width - crop.x - crop.width if self.mirror_x else crop.x
        y = height - crop.y - crop.height if self.mirror_y else crop.y
        if self.swap:
            return Crop(y, x, crop.height, crop.width)
        return Crop(x, y, crop.width, crop.height)

    def apply(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """A view of the upright pixels."""
        pixels = pixels.swapaxes(0, 1) if self.swap else pixels
        return pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]


UPRIGHT = Turn()
_TURNS = {
    2: Turn(False, True, False),
    3: Turn(False, True, True),
    4: Turn(False, False, True),
    5: Turn(True, False, False),
    6: Turn(True, True, False),
    7: Turn(True, True, True),
    8: Turn(True, False, True),
}


def from_exif(exif: Buffer | None) -> Turn:
    """Reads the one tag, and takes EXIF that is damaged for upright."""
    data = memoryview(exif or b"")
    if bytes(data[:6]) == b"Exif\0\0":
        data = data[6:]
    order: Any = "little" if bytes(data[:2]) == b"II" else "big"
    directory = int.from_bytes(data[4:8], order)
    count = int.from_bytes(data[directory : directory + 2], order)
    for entry in range(directory + 2, min(directory + 2 + 12 * count, len(data)), 12):
        if int.from_bytes(data[entry : entry + 2], order) == _TAG:
            return _TURNS.get(int.from_bytes(data[entry + 8 : entry + 10], order), UPRIGHT)
    return UPRIGHT
