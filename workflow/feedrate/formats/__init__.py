"""The formats. Each is a module that fulfils `contract.Format`, imported when first needed."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from feedrate.plugins import registry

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
_OURS = FORMATS | {MEMMAP: "feedrate.formats.memmap", EXISTING: "feedrate.formats.existing"}


def format_names() -> list[str]:
    """Ours, and then those of plugins."""
    return [*_OURS, *registry.named(registry.FORMAT)]


def plugin_of(name: str) -> registry.Plugin | None:
    return None if name in _OURS else registry.plugins().get(name)


def load(name: str) -> "Format":
    if name in _OURS:
        return cast("Format", import_module(_OURS[name]))
    return import_module("feedrate.formats.plugged").Plugged(registry.plugin(name))
