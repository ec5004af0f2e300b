"""How the torch and DALI loaders get at files, on a disk or on S3."""

import io
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from feedrate.storage import read_range
from feedrate.storage.s3path import S3Path

_MOST_OPEN = 128


class LocalFiles:
    remote = False

    def __init__(self) -> None:
        self._open: dict[str, BinaryIO] = {}  # filled in each worker, as a position is shared

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def read(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def stream(self, path: str) -> BinaryIO:
        return open(path, "rb", buffering=1 << 20)

    def at(self, path: str, start: int, stop: int) -> BinaryIO:
        """A file whose next bytes are these. The caller leaves it open."""
        if path not in self._open:
            if len(self._open) == _MOST_OPEN:
                self._open.popitem()[1].close()
            self._open[path] = open(path, "rb")  # noqa: SIM115
        self._open[path].seek(start)
        return self._open[path]

    def array(self, path: str, rows: slice) -> NDArray[Any]:
        return np.asarray(np.load(path, mmap_mode="r"))[rows]


class S3Files(LocalFiles):
    remote = True

    def read(self, path: str) -> bytes:
        return S3Path.parse(path).read_bytes()

    def stream(self, path: str) -> BinaryIO:
        return S3Path.parse(path).open()

    def at(self, path: str, start: int, stop: int) -> BinaryIO:
        return io.BytesIO(read_range(S3Path.parse(path), start, stop - start))

    def array(self, path: str, rows: slice) -> NDArray[Any]:
        with self.stream(path) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            wanted, row = range(shape[0])[rows], np.dtype((dtype, shape[1:]))
            file.seek(wanted.start * row.itemsize, io.SEEK_CUR)
            return np.frombuffer(file.read(len(wanted) * row.itemsize), row, len(wanted))
