"""Shards that other tools made. Each container is a module that fulfils `found.Container`."""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from feedrate.formats.foreign.found import Container

CONTAINERS = {"tar": "tar", "tfrecord": "TFRecord", "recordio": "RecordIO"}


def load(container: str) -> "Container":
    return cast("Container", import_module(f"{__name__}.{container}"))
