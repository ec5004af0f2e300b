"""The registry of formats. Each of ours is the `SPEC` of the module that has its name."""

from importlib import import_module
from typing import TYPE_CHECKING

from feedrate.plugins import registry

if TYPE_CHECKING:
    from feedrate.formats.spec import FormatSpec
    from feedrate.records.fields import Schema

_BUILT_IN = ("files", "tar", "tfrecord", "recordio", "zarr", "tiledb", "memmap", "existing")


def format_names() -> list[str]:
    """Ours, and then those of plugins."""
    return [*dict.fromkeys((*_BUILT_IN, *registry.named(registry.FORMAT)))]


def default_formats() -> list[str]:
    return [name for name in _BUILT_IN if spec_of(name).default]


def plugin_of(name: str) -> registry.Plugin | None:
    return None if name in _BUILT_IN else registry.plugins().get(name)


def spec_of(name: str) -> "FormatSpec":
    """Imports neither the format's library nor, for a plugin, its module."""
    if name in _BUILT_IN:
        return import_module(f"{__name__}.{name}").SPEC
    from feedrate.formats.plugin.writing import plugin_spec

    return plugin_spec(registry.plugin(name))


def spec_for(name: str, schema: "Schema") -> "FormatSpec":
    """With the functions that write and read such records."""
    spec = spec_of(name)
    return spec.for_tiles(spec) if schema.tiling else spec
