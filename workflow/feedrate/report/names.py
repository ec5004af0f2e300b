"""What sentences call formats, loaders and their pairs."""

from typing import Any

from feedrate.formats import EXISTING, MEMMAP
from feedrate.formats.variants import DEFAULT
from feedrate.loaders import OURS
from feedrate.plugins.registry import plugins

_FORMATS = {
    "files": "loose files",
    "tar": "WebDataset tar",
    "tfrecord": "TFRecord",
    "recordio": "RecordIO",
    "zarr": "Zarr",
    "tiledb": "TileDB",
    MEMMAP: "a NumPy memory map",
    EXISTING: "your shards as they stand",
}
_LOADERS = {"torch": "PyTorch's DataLoader", "dali": "DALI", OURS: "feedrate.Loader"}


def settings_text(settings: dict[str, Any] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (settings or {}).items())


def _title(name: str) -> str:
    return plugins()[name].title if name in plugins() else name


def copy_text(row: dict[str, Any]) -> str:
    variant = "" if row["variant"] == DEFAULT else f" ({row['variant']})"
    return (_FORMATS.get(row["format"]) or _title(row["format"])) + variant


def loader_text(row: dict[str, Any]) -> str:
    if row["format"] not in _FORMATS:
        return "its own loader"
    return _LOADERS.get(row["loader"]) or _title(row["loader"])


def pair_text(row: dict[str, Any]) -> str:
    return f"{copy_text(row)} with {loader_text(row)}"


def rate_text(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 1}f} samples/s"
