"""The formats. Each is a module that fulfils `contract.Format`, imported when first needed."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from feedrate.formats.contract import Format

BASELINE = "files"
FORMATS = {
    "files": "feedrate.formats.files",
    "tar": "feedrate.formats.tar",
    "tfrecord": "feedrate.formats.tfrecord",
    "recordio": "feedrate.formats.recordio",
    "zarr": "feedrate.formats.zarr",
    "tiledb": "feedrate.formats.tiledb",
}
MEMMAP, EXISTING = "memmap", "existing"
# These two join a run only for the kinds of source that they suit.
ALL_FORMATS = FORMATS | {MEMMAP: "feedrate.formats.memmap", EXISTING: "feedrate.formats.existing"}


def load(name: str) -> "Format":
    return cast("Format", import_module(ALL_FORMATS[name]))
