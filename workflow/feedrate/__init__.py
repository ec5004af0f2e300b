"""Read the datasets that the feedrate pipeline writes: `feedrate.open` and `feedrate.Loader`."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from feedrate.errors import FeedrateError

if TYPE_CHECKING:
    from feedrate.adapters.plugin.plugin_loader import plugin_loader
    from feedrate.dataset.reader import open
    from feedrate.loader.loader import Loader

__version__ = "0.1.0"
__all__ = ["SNAKEFILE", "FeedrateError", "Loader", "open", "plugin_loader"]

_PACKAGE = Path(__file__).parent
_HOME = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = str(_HOME / "workflow" / "Snakefile")  # for Snakemake's `module`

# Loaded on first use, so that parsing the Snakefile does not import torch.
_HOMES = {"open": "feedrate.dataset.reader", "Loader": "feedrate.loader.loader"}
_HOMES["plugin_loader"] = "feedrate.adapters.plugin.plugin_loader"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedrate' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
