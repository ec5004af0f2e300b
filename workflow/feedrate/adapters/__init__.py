"""The loaders that the benchmark drives. Each has a module with a `contract.Adapter`."""

from feedrate import formats
from feedrate.plugins import registry

CPU, CUDA = "cpu", "cuda"  # where they deliver
OURS, TORCH, DALI = "feedrate", "torch", "dali"
YOURS = "yours"  # the user's present loader. It is not among `LOADERS`, as it reads no copy.
OTHER_WORK = "it gives"  # how its remark starts, if its batches are not the recipe's
NO_PAIR = "no such pair:"  # how that reason starts
LOADERS = {
    TORCH: "feedrate.adapters.torch.adapter",
    DALI: "feedrate.adapters.dali.adapter",
    OURS: "feedrate.adapters.ours",
}


def loader_names() -> list[str]:
    return [*LOADERS, *registry.named(registry.LOADER)]


def plugin_of(format: str, loader: str) -> registry.Plugin | None:
    """The one that a cell runs, if any."""
    if loader == YOURS:
        return None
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
