"""A user's shard as a file that can seek, whether it is plain, gzip, zlib or zstd."""

import os
import tempfile
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from feedrate.errors import FeedrateError, quoted
from feedrate.media.signatures import ZSTD

_BLOCK = 1 << 16
_CHECKPOINTS = 64  # an inflater's state takes about 40 KB
_WBITS = {"gzip": 31, "zlib": 15}


class _Checkpoint(NamedTuple):
    inflater: Any
    consumed: int


class _Unpacked:
    """zstd cannot go back to a checkpoint, so what has been read of it is kept in `TMPDIR`."""

    def __init__(self, path: str) -> None:
        import pyarrow as pa

        self._path, self._stream = path, pa.input_stream(path, compression="zstd")
        self._file, self._size = tempfile.TemporaryFile(buffering=0), 0  # noqa: SIM115

    def at(self, offset: int, size: int) -> bytes:
        while self._size < offset + size and (block := self._next_block()):
            self._size += self._file.write(block)
        size = min(size, self._size - offset)
        return os.pread(self._file.fileno(), size, offset) if size > 0 else b""

    def _next_block(self) -> bytes:
        try:
            return self._stream.read(_BLOCK)
        except OSError as error:
            problem = f"its zstd stream is cut short or damaged ({error})"
            raise FeedrateError(f"{quoted(self._path)}: {problem}") from None

    def close(self) -> None:
        self._stream.close()
        self._file.close()


class Stream:
    """Offsets count bytes after inflating. A read never allocates more than the file holds."""

    def __init__(self, path: str | os.PathLike[str], is_start: Callable[[bytes], bool]) -> None:
        self.name, self._position = os.fspath(path), 0
        try:
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise FeedrateError(f"{quoted(path)} cannot be read: {error.strerror}.") from None
        self.stored_size = os.fstat(self._file.fileno()).st_size
        self.compression = ""
        self.joined = False  # whether a second compressed stream has been met
        # A plain file can start like a compressed one, so it has the first say.
        if not is_start(head := self._stored(0, 512)) and len(head) > 2:
            if head[:3] == b"\x1f\x8b\x08":
                self.compression = "gzip"
            elif head.startswith(ZSTD):
                self.compression = "zstd"
            elif head[0] & 0x8F == 8 and not head[1] & 32 and int.from_bytes(head[:2]) % 31 == 0:
                self.compression = "zlib"
        self._checkpoints: dict[int, _Checkpoint] = {}  # by block: where inflating can start again
        self._step = 4
        self._blocks: dict[int, bytes] = {}  # the last two
        self._next, self._consumed = 0, 0
        wbits = _WBITS.get(self.compression)
        self._inflater: Any = wbits and zlib.decompressobj(wbits)
        self._unpacked = _Unpacked(self.name) if self.compression == "zstd" else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()
        if self._unpacked:
            self._unpacked.close()

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int) -> None:
        self._position = offset

    def read(self, size: int) -> bytes:
        data = self.at(self._position, size)
        self._position += len(data)
        return data

    def at(self, offset: int, size: int) -> bytes:
        """Fewer bytes, if the stream ends first."""
        if not self.compression:
            return self._stored(offset, size)
        if self._unpacked:
            return self._unpacked.at(offset, size)
        pieces = []
        while size > 0:
            number, inside = divmod(offset, _BLOCK)
            if not (piece := self._block(number)[inside : inside + size]):
                break
            pieces.append(piece)
            offset, size = offset + len(piece), size - len(piece)
        return b"".join(pieces)

    def exactly(self, offset: int, size: int) -> bytes:
        if len(data := self.at(offset, size)) < size:
            raise self.error(f"it is cut short, at offset {offset + len(data)}")
        return data

    def error(self, problem: str) -> FeedrateError:
        return FeedrateError(f"{quoted(self.name)}: {problem}")

    def _stored(self, offset: int, size: int) -> bytes:
        size = min(size, self.stored_size - offset)
        return os.pread(self._file.fileno(), size, offset) if size > 0 else b""

    def _block(self, number: int) -> bytes:
        if number in self._blocks:
            return self._blocks[number]
        nearest = max((first for first in self._checkpoints if first <= number), default=0)
        if not nearest <= self._next <= number:
            checkpoint = self._checkpoints[nearest]
            self._next, self._consumed = nearest, checkpoint.consumed
            self._inflater = checkpoint.inflater.copy()
        while self._next <= number:
            self._save_checkpoint()
            block = self._inflate()
            self._blocks = dict([*self._blocks.items()][-1:]) | {self._next: block}
            self._next += 1
            if len(block) < _BLOCK:
                break
        return self._blocks.get(number, b"")

    def _save_checkpoint(self) -> None:
        if self._next % self._step == 0 and self._next not in self._checkpoints:
            self._checkpoints[self._next] = _Checkpoint(self._inflater.copy(), self._consumed)
            if len(self._checkpoints) > _CHECKPOINTS:
                self._step *= 2
                for number in [n for n in self._checkpoints if n % self._step]:
                    del self._checkpoints[number]

    def _inflate(self) -> bytes:
        pieces, room = [], _BLOCK
        while room:
            data = self._stored(self._consumed, _BLOCK // 2)
            if self._inflater.eof:  # gzip files may be joined, and padded with zeros
                if not data:
                    break
                if zeros := len(data) - len(data.lstrip(b"\0")):
                    self._consumed += zeros
                    continue
                self.joined = True
                self._inflater = zlib.decompressobj(_WBITS[self.compression])
            try:
                piece = self._inflater.decompress(data, room)
            except zlib.error as error:
                raise self._broken(f"is damaged after offset {self._consumed} ({error})") from None
            if not data and not piece and not self._inflater.eof:
                raise self._broken(f"is cut short, at offset {self._consumed}")
            left = (
                self._inflater.unused_data if self._inflater.eof else self._inflater.unconsumed_tail
            )
            self._consumed += len(data) - len(left)
            pieces.append(piece)
            room -= len(piece)
        return b"".join(pieces)

    def _broken(self, problem: str) -> FeedrateError:
        self._next = 1 << 62  # the inflater is spent, so a later read starts from a checkpoint
        return self.error(f"its {self.compression} stream {problem}")
