"""What a format or a loader from another package may use. See docs/extending.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feedrate.errors import Unsupported

if TYPE_CHECKING:
    from feedrate.plugins.interface import Field, Records, Task, picture

__all__ = ["Field", "Records", "Task", "Unsupported", "picture"]


def __getattr__(name: str) -> Any:
    """They are loaded on first use, as the registry is read whenever the Snakefile is parsed."""
    if name not in __all__:
        raise AttributeError(f"module 'feedrate.plugins' has no attribute {name!r}")
    return getattr(import_module("feedrate.plugins.interface"), name)
