"""A zip file, or a folder or member in it, for reading. No member's path can lead out of it."""

import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from lzma import LZMAError
from pathlib import Path
from typing import IO

from feedrate.errors import FeedrateError, describe, quoted

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 1


@contextmanager
def _reported(what: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:  # as for Deflate64, which Windows uses past 2 GB
        raise FeedrateError(f"{what} cannot be read: {error}. Unpack it with unzip.") from None
    except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, UnicodeError) as error:
        raise FeedrateError(
            f"{what} is cut short or damaged ({describe(error)}). Copy the zip file again."
        ) from None


class _Archive:
    def __init__(self, path: Path) -> None:
        with _reported(quoted(path)):
            self.path, self.file = path, zipfile.ZipFile(path)
        self.members: dict[str, zipfile.ZipInfo] = {}  # a folder's path ends in "/"
        for member in self.file.infolist():
            name = self._path_of(member)
            if name and self.members.setdefault(name, member) is not member and name[-1] != "/":
                raise FeedrateError(f"{quoted(path)} holds {quoted(name)} twice. Unpack it.")

    def _path_of(self, member: zipfile.ZipInfo) -> str:
        name = member.filename
        if not member.flag_bits & _UTF8_FLAG:  # its bytes, as unzip takes them
            name = os.fsdecode(name.encode("cp437"))
        name = name.replace("\\", "/")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if parts and (".." in parts or re.match("/|[A-Za-z]:/", name)):
            raise FeedrateError(
                f"{quoted(self.path)} holds {quoted(name)}, a path that leads out of it. "
                "Pack it again, with paths from its own folder."
            )
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise FeedrateError(f"{quoted(self.path)} is encrypted. Unpack it with its password.")
        return "/".join(parts) + ("/" if parts and name.endswith("/") else "")

    @cached_property
    def folders(self) -> dict[str, tuple[list[str], list[str]]]:
        """The names of each one's files and sub-folders."""
        folders: dict[str, tuple[list[str], list[str]]] = {"": ([], [])}
        for path, member in self.members.items():
            *above, name = path.split("/")
            folder = ""
            for part in above:
                if (inner := f"{folder}{part}/") not in folders:
                    folders[inner] = [], []
                    folders[folder][1].append(part)
                folder = inner
            if name and not stat.S_ISLNK(member.external_attr >> 16):
                folders[folder][0].append(name)
        return folders


@dataclass(frozen=True)
class ZipPath:
    archive: _Archive
    inner: str = ""  # with no "/" at its end

    @classmethod
    def of(cls, path: Path) -> "ZipPath":
        return cls(_Archive(path))

    def __str__(self) -> str:
        return f"{self.archive.path}/{self.inner}".rstrip("/")

    def __truediv__(self, name: str) -> "ZipPath":
        return replace(self, inner=f"{self.inner}/{name}".strip("/"))

    @property
    def _prefix(self) -> str:
        return f"{self.inner}/".lstrip("/")

    def exists(self) -> bool:
        return self.inner in self.archive.members

    def size(self) -> int:
        return self.archive.members[self.inner].file_size

    def children(self) -> tuple[list[str], list[str]]:
        """The names of its files, without links, and of its folders."""
        return self.archive.folders[self._prefix]

    def members(self) -> Iterator[tuple[str, bool]]:
        """Each path under it, and whether that is a link."""
        for path, member in self.archive.members.items():
            if path.startswith(self._prefix) and path != self._prefix:
                yield path.removeprefix(self._prefix), stat.S_ISLNK(member.external_attr >> 16)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        member = self.archive.members[self.inner]
        with _reported(quoted(self)), self.archive.file.open(member) as file:
            yield file
