"""The loaders. Each is a module that fulfils `contract.Adapter`, imported when first needed."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

from feedrate import formats
from feedrate.plugins import registry

if TYPE_CHECKING:
    from feedrate.loaders.contract import Adapter

CPU, CUDA = "cpu", "cuda"  # where they deliver
OURS, TORCH = "feedrate", "torch"
NO_PAIR = "no such pair:"  # how that reason starts
LOADERS = {
    TORCH: "feedrate.loaders.pytorch",
    "dali": "feedrate.loaders.dali",
    OURS: "feedrate.loaders.ours",
}


def loader_names() -> list[str]:
    return [*LOADERS, *registry.named(registry.LOADER)]


def plugin_of(format: str, loader: str) -> registry.Plugin | None:
    """The one that a cell runs, if any."""
    return formats.plugin_of(format) or (
        None if loader in LOADERS else registry.plugins().get(loader)
    )


def mismatch(format: str, loader: str) -> str:
    """Why there is no such pair, or ""."""
    if not (plugin := plugin_of(format, loader)):
        return ""
    if plugin.kind == registry.FORMAT:
        return "" if loader == TORCH else f"{NO_PAIR} {format} has its own loader, under {TORCH}"
    own = plugin.module.FORMATS
    return "" if format in own else f"{NO_PAIR} {loader} reads only {' and '.join(own)}"


def load(name: str) -> "Adapter":
    if name not in LOADERS and name in registry.plugins():
        return import_module("feedrate.loaders.plugged").Plugged(registry.plugin(name))
    return cast("Adapter", import_module(LOADERS.get(name, name)))
