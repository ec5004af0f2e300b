"""One file for all shards. Each shard is written as a piece of it, and the pieces are joined."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import xxhash

from feedrate.durable import Sink, Stored, read_json, storing, write_json
from feedrate.errors import FeedrateError, quoted


class Pieces:
    """A piece is deleted once it is joined. `note` says where it went, so that a rerun finds it."""

    def __init__(self, folder: Path, joined: str, note: Path) -> None:
        self._folder, self._joined, self._note = folder, joined, note
        self._offsets: dict[str, int] = read_json(note) or {}

    def _blocks(self, piece: Stored) -> Iterator[bytes]:
        path, offset = self._folder / piece.name, 0
        if not path.exists() and piece.name in self._offsets:
            path, offset = self._folder / self._joined, self._offsets[piece.name]
        digest, left = xxhash.xxh3_64(), piece.size
        with open(path, "rb", buffering=0) as file:
            file.seek(offset)
            while block := file.read(min(left, 1 << 20)):
                digest.update(block)
                left -= len(block)
                yield block
        if digest.hexdigest() != piece.checksum:
            raise FeedrateError(f"{quoted(path)} differs from what was written")

    def is_whole(self, piece: Stored) -> bool:
        try:
            return sum(map(len, self._blocks(piece))) == piece.size
        except (FileNotFoundError, FeedrateError):
            return False

    def join(self, pieces: Sequence[Stored], write_tail: Callable[[Sink], None]) -> Stored:
        offsets = {}
        with storing(self._folder, self._joined) as sink:
            for piece in pieces:
                offsets[piece.name] = sink.offset
                for block in self._blocks(piece):
                    sink.write(block)
            write_tail(sink)
        self._offsets = offsets
        write_json(self._note, offsets)
        for piece in pieces:
            (self._folder / piece.name).unlink(missing_ok=True)
        return sink.stored
