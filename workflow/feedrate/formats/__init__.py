"""The registry of formats. Each of ours is the `SPEC` of the module that has its name."""

from importlib import import_module
from typing import TYPE_CHECKING

from feedrate.plugins import registry

if TYPE_CHECKING:
    from feedrate.formats.info import DatasetInfo
    from feedrate.formats.spec import FormatSpec, WritePlan

_BUILT_IN = tuple("files tar tfrecord recordio zarr tiledb memmap cassandra existing".split())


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


def spec_for(dataset: "DatasetInfo | WritePlan") -> "FormatSpec":
    """With the functions that write and read such records, where they are."""
    spec = spec_of(dataset.format)
    if dataset.in_database:
        return spec.for_database(spec)
    return spec.for_tiles(spec) if dataset.schema.tiling else spec
