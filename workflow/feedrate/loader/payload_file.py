"""A payload as a file, for a decoder that needs only parts of it."""

import io
import os
from typing import Any

import numpy as np

from feedrate.dataset.reader import Dataset
from feedrate.records.fields import Field
from feedrate.records.spans import NO_FILE, Integers
from feedrate.workloads.blobs import Blobs

_LARGE = 1 << 22  # a smaller one takes too little time to read whole, and to verify each time


class PayloadFile(io.RawIOBase):
    def __init__(self, dataset: Dataset, field: Field, index: int) -> None:
        self._dataset, self._field, self._index, self._position = dataset, field, index, 0
        self._size = int(dataset.spans[field.name]["length"][index])
        self.key = int(dataset.checksums(field)[index])  # the same for the same bytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)[: max(0, self._size - self._position)]
        if target:
            index, start, length = np.array([[self._index], [self._position], [len(target)]])
            self._dataset.read_parts(self._field, index, start, length, np.frombuffer(target, "u1"))
        self._position += len(target)
        return len(target)

    def __bytes__(self) -> bytes:
        return self._dataset.read(self._field, np.array([self._index]))[0].tobytes()


def whole_or_as_files(dataset: Dataset, field: Field, indices: Integers, verify: bool) -> list[Any]:
    """A large payload is read whole the first time, which verifies it."""
    spans, verified = dataset.spans[field.name][indices], dataset.verified(field)
    in_parts = (spans["length"] >= _LARGE) & (spans["file"] != NO_FILE)
    in_parts &= verified[indices] | (not verify)
    whole = iter(Blobs(*dataset.read(field, indices[~in_parts], None, verify)))
    verified[indices] |= verify
    each = zip(indices.tolist(), in_parts.tolist(), strict=True)
    return [PayloadFile(dataset, field, index) if large else next(whole) for index, large in each]
