"""Imported once by the process that every trial is forked from. It opens no data."""

import gc
from contextlib import suppress
from importlib import import_module

from feedrate import native
from feedrate.formats import EXISTING, FORMATS, MEMMAP
from feedrate.loaders import LOADERS
from feedrate.native import build

_LIBRARIES: tuple[str, ...] = (
    "torch",
    "webdataset",
    "wids",
    "tfrecord",
    "zarr",
    "tiledb",
    "obstore.store",
)
_LIBRARIES += ("numpy.random", "pyarrow.parquet", "cv2", "soundfile", "soxr")
_OURS = (
    "bench.entry",
    "bench.delivery",
    "bench.trial",
    "bench.diagnosis.decoding",
    "bench.diagnosis.handover",
    "bench.diagnosis.storage",
    "loaders.dali_clips",
    "loaders.dali_source",
    "loaders.dali_steps",
    "storage.downloads",
)

# Imports make no garbage, and no trial should stop for a collection among all that they made.
gc.disable()
for _name in (
    *_LIBRARIES,
    *(f"feedrate.formats.{name}" for name in (*FORMATS, MEMMAP, EXISTING)),
    *LOADERS.values(),
    *(f"feedrate.{n}" for n in _OURS),
):
    with suppress(Exception):  # the cell that needs it will fail again, and say why
        import_module(_name)
for _name in build.names():  # as the others' compiled code comes with their import
    native.load(_name)
gc.freeze()
gc.enable()
