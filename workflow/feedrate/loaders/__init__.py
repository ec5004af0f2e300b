"""The loaders. Each is a module that fulfils `contract.Adapter`, imported when first needed."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from feedrate.loaders.contract import Adapter

CPU, CUDA = "cpu", "cuda"  # where they deliver
OURS = "feedrate"
LOADERS = {
    "torch": "feedrate.loaders.pytorch",
    "dali": "feedrate.loaders.dali",
    OURS: "feedrate.loaders.ours",
}


def load(name: str) -> "Adapter":
    return cast("Adapter", import_module(LOADERS.get(name, name)))
