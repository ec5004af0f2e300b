"""Imported once by the process that every trial is forked from. It opens no data."""

from contextlib import suppress
from importlib import import_module

from feedrate.formats import FORMATS
from feedrate.loaders import LOADERS

_LIBRARIES = ("webdataset", "wids", "tfrecord", "zarr", "tiledb", "obstore.store")
_OURS = (
    "bench.entry",
    "bench.delivery",
    "bench.trial",
    "loaders.dali_readers",
    "storage.downloads",
)

for _name in (*_LIBRARIES, *FORMATS.values(), *LOADERS.values(), *(f"feedrate.{n}" for n in _OURS)):
    with suppress(Exception):  # the cell that needs it will fail again, and say why
        import_module(_name)
