"""What sentences call formats, loaders and their pairs."""

from typing import Any

from feedrate.formats import EXISTING, MEMMAP
from feedrate.formats.variants import DEFAULT
from feedrate.loaders import OURS

FORMAT_NAMES = {
    "files": "loose files",
    "tar": "WebDataset tar",
    "tfrecord": "TFRecord",
    "recordio": "RecordIO",
    "zarr": "Zarr",
    "tiledb": "TileDB",
    MEMMAP: "a NumPy memory map",
    EXISTING: "your shards as they stand",
}
LOADER_NAMES = {"torch": "PyTorch's DataLoader", "dali": "DALI", OURS: "feedrate.Loader"}


def settings_text(settings: dict[str, Any] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (settings or {}).items())


def copy_text(row: dict[str, Any]) -> str:
    variant = "" if row["variant"] == DEFAULT else f" ({row['variant']})"
    return FORMAT_NAMES[row["format"]] + variant


def pair_text(row: dict[str, Any]) -> str:
    return f"{copy_text(row)} with {LOADER_NAMES[row['loader']]}"


def rate_text(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 1}f} samples/s"
