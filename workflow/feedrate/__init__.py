"""Read the datasets that the feedrate pipeline writes: `feedrate.open` and `feedrate.Loader`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feedrate.errors import FeedrateError

if TYPE_CHECKING:
    from feedrate.formats.dataset import open
    from feedrate.loaders.loader import Loader
    from feedrate.loaders.taken_home import plugin_loader

__version__ = "0.1.0"
__all__ = ["FeedrateError", "Loader", "open", "plugin_loader"]

# Loaded on first use, so that parsing the Snakefile does not import torch.
_HOMES = {"open": "feedrate.formats.dataset", "Loader": "feedrate.loaders.loader"}
_HOMES["plugin_loader"] = "feedrate.loaders.taken_home"


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feedrate' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
