"""Members of zip archives, as values that are inflated only when they are wanted."""

import os
import zipfile
import zlib
from collections.abc import Callable
from functools import lru_cache, partial

from feedrate.errors import BadSample, FeedrateError, describe, quoted
from feedrate.sources.kinds.clips.frames import NPY_HEAD, blob_maker
from feedrate.sources.reading import Blob

_KEPT_OPEN = 32
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError)


def _open(path: str) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except _DAMAGE as error:
        raise FeedrateError(
            f"{quoted(path)} cannot be read as a zip archive ({describe(error)}). Fetch it again."
        ) from None


class Archives:
    """With `limit`, members are read after the last record. So an archive closes when dropped."""

    def __init__(self) -> None:
        self._open = lru_cache(_KEPT_OPEN)(_open)

    def members(self, path: str) -> list[str]:
        return [info.filename for info in self._open(path).infolist() if not info.is_dir()]

    def value(self, path: str, inner: str) -> Callable[[], Blob]:
        if not os.path.isfile(path):
            raise BadSample("no such archive")
        try:
            info = self._open(path).getinfo(inner)
        except KeyError:
            raise BadSample("not in the archive") from None
        # Python inflates the other methods with no bound on the size.
        if info.flag_bits & 1 or info.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):
            raise FeedrateError(
                f"{quoted(inner)} in {quoted(path)} is encrypted, or compressed with other than "
                "deflate. Unpack the archive."
            )
        make = blob_maker(inner, info.file_size, partial(self._read, path, info, NPY_HEAD))
        return lambda: make(self._read(path, info, info.file_size + 1))

    def _read(self, path: str, info: zipfile.ZipInfo, most: int) -> bytes:
        """`zipfile` checks the CRC when it reaches the member's end."""
        try:
            with self._open(path).open(info) as member:
                data = member.read(most)
            if len(data) != min(most, info.file_size):
                raise EOFError("it is cut short")
        except _DAMAGE as error:
            raise FeedrateError(
                f"{quoted(path)} is damaged at {quoted(info.filename)}, offset "
                f"{info.header_offset:,} ({describe(error)}). Fetch it again."
            ) from None
        return data
