"""Finds the files and stores that hold arrays, and opens each with the reader that it needs."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from feedrate import limits
from feedrate.errors import FeedrateError, quoted
from feedrate.media import images, signatures, tiff
from feedrate.media.signatures import wrong_file_type
from feedrate.sources.kinds.arrays import cifar, contiguous
from feedrate.sources.kinds.arrays.array import Array, check_count, flattened, reported_at
from feedrate.sources.kinds.arrays.tiff_arrays import read_tiff
from feedrate.sources.listing import Entry, extension_of
from feedrate.sources.questions import Question
from feedrate.sources.reading import NOT_IN_FILES, Reading, Skip, matches, role_by_name

NPY, NPZ, HDF5, IDX, CIFAR, ZARR, TILEDB = ".npy", ".npz", "HDF5", "IDX", "CIFAR", "Zarr", "TileDB"
TIFF, BARE = "TIFF", "bare"
_ENDINGS = {NPY: r"\.npy", NPZ: r"\.npz", HDF5: r"\.(h5|hdf5?|nc4?)", IDX: r"[._-]?idx\d(-[a-z]+)?"}
_ENDING = re.compile(
    rf"(?i)({'|'.join(_ENDINGS.values())}|\.(bin|zarr|zr|tdb|tiledb|tiff?))?(\.gz)?$"
)
_STARTS: dict[str, bytes | tuple[bytes, ...]] = {
    NPY: contiguous.NPY_MAGIC,
    NPZ: (b"PK\3\4", b"PK\5\6"),
    HDF5: b"\x89HDF\r\n",
}
_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")
_TILEDB_GROUP = ("__group", "__meta", "__tiledb_group.tdb")
_CHUNK = re.compile(r"(c[./])?\d+([./]\d+)*|c")
_PICKLED = "CIFAR's Python version, a pickle, which we never open"


@dataclass
class StoreArray:
    """An array's folder in a store."""

    path: str  # from the source, with a "/" at its end; "" for the source itself
    kind: str
    chunk_files: list[str] = field(default_factory=list)  # from its folder


@dataclass(eq=False)
class ArrayFile:
    """A file of arrays, or a Zarr or TileDB store."""

    path: str  # from the source's folder; "" where that is itself the store
    kind: str
    members: list[StoreArray] = field(default_factory=list)

    @property
    def stem(self) -> str:
        """Its path without the extension."""
        return _ENDING.sub("", self.path, count=1)


def _kind_of(reading: Reading, path: str) -> str | None:
    name = os.path.basename(path).lower()
    if extension_of(name) in ("bin", "raw", "dat") and "dtype" in reading.options:
        return BARE
    if cifar.BINARY.fullmatch(name) and "window" not in reading.options:
        return CIFAR
    if name.endswith(".bin") and "window" in reading.options:
        raise Question(
            f"{quoted(path)} does not say which type its values have.",
            {f"they are {name}": {"dtype": name} for name in ("uint16", "uint32")},
        )
    for kind, ending in _ENDINGS.items():
        if re.search(rf"{ending}(\.gz)?$", name):
            return kind
    if extension_of(name) in tiff.EXTENSIONS:
        return TIFF
    if role_by_name(name) or images.named_like_other(name):
        return None
    start = signatures.head(reading.folder / path, 1024)
    return _by_content(start) if signatures.by_content(start) == "arrays" else None


def _by_content(start: bytes) -> str | None:
    found = next((kind for kind, magic in _STARTS.items() if start.startswith(magic)), None)
    return IDX if contiguous.is_idx(start) else found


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
        self.files: list[ArrayFile] = []
        self.skips: list[Skip] = []
        self._reading = reading
        self._store: tuple[str, ArrayFile] | None = None
        self._member: StoreArray | None = None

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
                if _CHUNK.fullmatch(key := path[len(self._member.path) :]):
                    self._member.chunk_files.append(key)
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
            self._store = path, ArrayFile(path.rstrip("/"), node[0])
            if not path or self._named(path.rstrip("/")):
                self.files.append(self._store[1])
        if node[1]:
            self._member = StoreArray(path, node[0])
            self._store[1].members.append(self._member)
            check_count(self._reading.folder / self._store[0], len(self._store[1].members))

    def _named(self, path: str) -> bool:
        if self._reading.path.is_file() or matches(path, self._reading.options.get("files")):
            return True
        self.skips.append(Skip(path, NOT_IN_FILES))
        return False

    def _file(self, path: str) -> None:
        if os.path.basename(path) in cifar.NAME_FILES or not self._named(path):
            return
        if cifar.PICKLED.search(str(self._reading.folder / path)):
            self.skips.append(Skip(path, _PICKLED))
        elif kind := _kind_of(self._reading, path):
            self.files.append(ArrayFile(path, kind))
        else:
            self.skips.append(Skip(path, "not a file of arrays"))


def find_files(reading: Reading) -> tuple[list[ArrayFile], list[Skip]]:
    finder = _Finder(reading)
    if reading.path.is_dir():
        finder.add(Entry(""))
    for entry in reading.walk(reading.path):
        finder.add(entry)
    files, skips = finder.files, finder.skips
    # Beside other arrays they are previews, but a window may be of a TIFF and a mask of any kind.
    if "window" not in reading.options and any(file.kind != TIFF for file in files):
        skips += (Skip(file.path, "not a file of arrays") for file in files if file.kind == TIFF)
        files = [file for file in files if file.kind != TIFF]
    # torchvision leaves MNIST's downloads beside what it unpacked from them.
    paths = {file.path for file in files}
    copies = {path for path in paths if path.endswith(".gz") and path[:-3] in paths}
    skips += (Skip(path, f"{quoted(path[:-3])} is read in its place") for path in sorted(copies))
    pickled = [skip.name for skip in skips if skip.reason == _PICKLED]
    if pickled and not any(file.kind == CIFAR for file in files):
        raise FeedrateError(
            f"{quoted(reading.folder / pickled[0])} is {_PICKLED}. Give the binary version."
        )
    if not files:
        if reading.path.is_file():
            raise wrong_file_type(reading.path, "a .npy, .npz, IDX, CIFAR or HDF5 file")
        raise FeedrateError(
            f"source {quoted(reading.path)} holds no .npy, .npz, IDX, CIFAR or HDF5 file, "
            "and no Zarr or TileDB array."
        )
    return [file for file in files if file.path not in copies], skips


def arrays_of(reading: Reading, file: ArrayFile) -> list[Array]:
    """Reads headers only."""
    with reported_at(path := reading.folder / file.path):
        arrays = [each for array in _read(reading, file, path) for each in flattened(array)]
    check_count(path, len(arrays))
    shown = file.path or reading.path.name
    return [replace(array, where=f"{shown}/{array.name}".removesuffix("/")) for array in arrays]


def _read(reading: Reading, file: ArrayFile, path: Path) -> Iterator[Array]:
    for member in file.members:
        folder, name = reading.folder / member.path, member.path[len(file.path) :].strip("/")
        with reported_at(folder):
            if member.kind == ZARR:
                from feedrate.sources.kinds.arrays.zarr_arrays import read_zarr

                yield from read_zarr(folder, name, member.chunk_files)
            else:
                from feedrate.sources.kinds.arrays.tiledb_arrays import read_tiledb

                yield from read_tiledb(folder, name)
    if file.kind == CIFAR:
        yield from cifar.read_cifar(path, reading.watch)
    elif file.kind == TIFF:
        yield read_tiff(path, in_chunks="window" in reading.options)
    elif file.kind == BARE:
        yield from contiguous.read_bare(path, reading.options["dtype"])
    elif file.kind not in (ZARR, TILEDB):
        yield from _read_file(path, file.kind)


def _read_file(path: Path, named: str) -> list[Array]:
    kind = (found := _by_content(signatures.head(path, 1024))) or named
    if kind in (NPY, IDX):
        return (contiguous.read_npy if kind == NPY else contiguous.read_idx)(path)
    with open(path, "rb") as file:
        if found and file.read(2) == b"\x1f\x8b":
            raise FeedrateError(f"{quoted(path)} cannot be read while it is gzipped. Unpack it.")
    if kind == HDF5:
        from feedrate.sources.kinds.arrays.hdf5 import read_hdf5

        return read_hdf5(path)
    if not found:
        raise wrong_file_type(path, "a zip file of NumPy arrays")
    return contiguous.read_npz(path)
