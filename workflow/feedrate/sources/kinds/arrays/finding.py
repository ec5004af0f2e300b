"""Finds the files and stores that hold arrays, and opens each with the reader that it needs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.sources import audio, images, signatures
from feedrate.sources.entries import Entry
from feedrate.sources.kinds.arrays import cifar, idx, numpy_files
from feedrate.sources.kinds.arrays.array import Array, blaming, check_count, not_a, plain
from feedrate.sources.reading import Reading, Skip, matches

NPY, NPZ, HDF5, IDX, CIFAR, ZARR, TILEDB = ".npy", ".npz", "HDF5", "IDX", "CIFAR", "Zarr", "TileDB"
_ENDINGS = {NPY: r"\.npy", NPZ: r"\.npz", HDF5: r"\.(h5|hdf5?)", IDX: r"[._-]?idx\d(-[a-z]+)?"}
_ENDING = re.compile(rf"(?i)({'|'.join(_ENDINGS.values())}|\.(bin|zarr|zr|tdb|tiledb))?(\.gz)?$")
_STARTS: dict[str, bytes | tuple[bytes, ...]] = {
    NPY: numpy_files.MAGIC,
    NPZ: (b"PK\3\4", b"PK\5\6"),
    HDF5: b"\x89HDF\r\n",
}
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_TILEDB_GROUP = ("__group", "__meta", "__tiledb_group.tdb")
_CHUNK = re.compile(r"(c[./])?\d+([./]\d+)*|c")
_PICKLED = "CIFAR's Python version, a pickle, which we never open"


@dataclass
class Member:
    """An array's folder in a store."""

    path: str  # from the source, with a "/" at its end; "" for the source itself
    kind: str
    chunk_files: int = 0


@dataclass(eq=False)
class Holder:
    """A file, or a Zarr or TileDB store."""

    path: str  # from the source's folder; "" where that is itself the store
    kind: str
    members: list[Member] = field(default_factory=list)

    @property
    def bare(self) -> str:
        """Its path without the extension."""
        return _ENDING.sub("", self.path, count=1)


def _kind_of(reading: Reading, path: str) -> str | None:
    name = os.path.basename(path).lower()
    if cifar.BINARY.fullmatch(name):
        return CIFAR
    for kind, ending in _ENDINGS.items():
        if re.search(rf"{ending}(\.gz)?$", name):
            return kind
    if (
        images.named_like_image(name)
        or images.named_like_other(name)
        or audio.named_like_audio(name)
    ):
        return None
    start = signatures.head(reading.folder / path, 1024)
    return _by_content(start) if signatures.by_content(start) == "arrays" else None


def _by_content(start: bytes) -> str | None:
    found = next((kind for kind, magic in _STARTS.items() if start.startswith(magic)), None)
    return IDX if idx.is_idx(start) else found


def _node(folder: Path) -> tuple[str, bool] | None:
    """The kind of store that a folder is or is part of, and whether it is an array."""
    if (folder / "zarr.json").is_file():
        stated = limits.load_json(folder / "zarr.json")
        return ZARR, not isinstance(stated, dict) or stated.get("node_type") != "group"
    for mark, kind, is_array in (
        (".zarray", ZARR, True),
        (".zgroup", ZARR, False),
        ("__schema", TILEDB, True),
        ("__array_schema.tdb", TILEDB, True),
        ("__group", TILEDB, False),
    ):
        if os.path.exists(folder / mark):
            return kind, is_array
    return None


class _Finder:
    """Takes a walk's entries, in which all that a folder holds comes right after it."""

    def __init__(self, reading: Reading) -> None:
        self.holders: list[Holder] = []
        self.skips: list[Skip] = []
        self._reading = reading
        self._store: tuple[str, Holder] | None = None
        self._member: Member | None = None

    def add(self, entry: Entry) -> None:
        path, reading = entry.path, self._reading
        if self._store and not path.startswith(self._store[0]):
            self._store = None
        if self._member and not path.startswith(self._member.path):
            self._member = None
        if self._store and entry.bad:  # the library would give fill values in its place
            raise FeedrateError(f"{quoted(reading.folder / path)}: {entry.skip}.")
        is_folder = not path or path.endswith("/")
        if self._store and os.path.basename(path) in _ZARR_FILES:
            reading.watch(reading.folder / path)
        elif self._member:
            if self._member.kind == ZARR and not is_folder:
                if _CHUNK.fullmatch(path[len(self._member.path) :]):
                    self._member.chunk_files += 1
                else:
                    self.skips.append(Skip(path, entry.skip or "not a chunk"))
        elif self._store and {*_TILEDB_GROUP} & {*path.split("/")}:
            pass
        elif entry.skip:
            bad = entry.bad and signatures.by_name(path) in (None, "arrays")
            self.skips.append(Skip(path, entry.skip, bad))
        elif is_folder:
            self._folder(path)
        else:
            self._file(path)

    def _folder(self, path: str) -> None:
        if not (node := _node(self._reading.folder / path)):
            return
        if not self._store:
            self._store = path, Holder(path.rstrip("/"), node[0])
            if not path or self._named(path.rstrip("/")):
                self.holders.append(self._store[1])
        if node[1]:
            self._member = Member(path, node[0])
            self._store[1].members.append(self._member)
            check_count(self._reading.folder / self._store[0], len(self._store[1].members))

    def _named(self, path: str) -> bool:
        if self._reading.path.is_file() or matches(path, self._reading.options.get("files")):
            return True
        self.skips.append(Skip(path, "not named by the option files"))
        return False

    def _file(self, path: str) -> None:
        if os.path.basename(path) in cifar.NAME_FILES or not self._named(path):
            return
        if cifar.PICKLED.search(str(self._reading.folder / path)):
            self.skips.append(Skip(path, _PICKLED))
        elif kind := _kind_of(self._reading, path):
            self.holders.append(Holder(path, kind))
        else:
            self.skips.append(Skip(path, "not a file of arrays"))


def find(reading: Reading) -> tuple[list[Holder], list[Skip]]:
    finder = _Finder(reading)
    if reading.path.is_dir():
        finder.add(Entry(""))
    for entry in reading.walk(reading.path) if reading.path.is_dir() else reading.entries():
        finder.add(entry)
    holders, skips = finder.holders, finder.skips
    # torchvision leaves MNIST's downloads beside what it unpacked from them.
    paths = {holder.path for holder in holders}
    copies = {path for path in paths if path.endswith(".gz") and path[:-3] in paths}
    skips += (Skip(path, f"{quoted(path[:-3])} is read in its place") for path in sorted(copies))
    pickled = [skip.name for skip in skips if skip.reason == _PICKLED]
    if pickled and not any(holder.kind == CIFAR for holder in holders):
        raise FeedrateError(
            f"{quoted(reading.folder / pickled[0])} is {_PICKLED}. Give the binary version."
        )
    if not holders:
        if reading.path.is_file():
            raise not_a(reading.path, "a .npy, .npz, IDX, CIFAR or HDF5 file")
        raise FeedrateError(
            f"source {quoted(reading.path)} holds no .npy, .npz, IDX, CIFAR or HDF5 file, "
            "and no Zarr or TileDB array."
        )
    return [holder for holder in holders if holder.path not in copies], skips


def arrays_of(reading: Reading, holder: Holder) -> list[Array]:
    """Reads headers only."""
    with blaming(path := reading.folder / holder.path):
        arrays = [each for array in _read(reading, holder, path) for each in plain(array)]
    check_count(path, len(arrays))
    return arrays


def _read(reading: Reading, holder: Holder, path: Path) -> Iterator[Array]:
    for member in holder.members:
        folder, name = reading.folder / member.path, member.path[len(holder.path) :].strip("/")
        with blaming(folder):
            if member.kind == ZARR:
                from feedrate.sources.kinds.arrays.zarr_arrays import read_zarr

                yield from read_zarr(folder, name, member.chunk_files)
            else:
                from feedrate.sources.kinds.arrays.tiledb_arrays import read_tiledb

                yield from read_tiledb(folder, name)
    if holder.kind == CIFAR:
        yield from cifar.read_cifar(path, reading.watch)
    elif holder.kind not in (ZARR, TILEDB):
        yield from _read_file(path, holder.kind)


def _read_file(path: Path, named: str) -> list[Array]:
    kind = (found := _by_content(signatures.head(path, 1024))) or named
    if kind in (NPY, IDX):
        return (numpy_files.read_npy if kind == NPY else idx.read_idx)(path)
    with open(path, "rb") as file:
        if found and file.read(2) == b"\x1f\x8b":
            raise FeedrateError(f"{quoted(path)} cannot be read while it is gzipped. Unpack it.")
    if kind == HDF5:
        from feedrate.sources.kinds.arrays.hdf5 import read_hdf5

        return read_hdf5(path)
    if not found:
        raise not_a(path, "a zip file of NumPy arrays")
    return numpy_files.read_npz(path)
