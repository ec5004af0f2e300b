"""Imports the adapter of a loader, when it is first needed."""

import platform
from importlib import import_module

from feedrate.adapters import DALI, LOADERS, YOURS
from feedrate.adapters.contract import Adapter, SpecAdapter
from feedrate.errors import Unsupported, describe
from feedrate.plugins import registry


def _require_dali() -> None:
    try:
        import nvidia.dali.fn  # noqa: F401
    except ModuleNotFoundError:
        if platform.system() != "Linux":
            raise Unsupported(f"DALI has no build for {platform.system()}") from None
        raise Unsupported("DALI is not installed: pip install nvidia-dali-cuda120") from None
    except (ImportError, OSError) as error:
        raise Unsupported(f"DALI does not load here: {describe(error)}") from None


def load_adapter(name: str) -> Adapter:
    """`name` is a loader's, a plugin's, or that of a module."""
    if name not in LOADERS and name in registry.plugins():
        from feedrate.adapters.plugin.adapter import plugin_adapter  # it imports torch

        return plugin_adapter(registry.plugin(name))
    if name == DALI:
        _require_dali()
    modules = LOADERS | {YOURS: "feedrate.adapters.yours"}
    return import_module(modules.get(name, name)).ADAPTER


def load_spec_adapter(name: str) -> SpecAdapter:
    adapter = load_adapter(name)
    assert isinstance(adapter, SpecAdapter)
    return adapter
