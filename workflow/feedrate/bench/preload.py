"""Imported once by the process that every trial is forked from. It opens no data."""

import gc
from contextlib import suppress
from importlib import import_module

from feedrate import native
from feedrate.adapters import LOADERS
from feedrate.errors import FeedrateError
from feedrate.formats import format_names, plugin_of, spec_of
from feedrate.native import build

_LIBRARIES = (
    "torch webdataset wids tfrecord obstore.store numpy.random pyarrow.parquet cv2 soundfile soxr "
    "av"
).split()
_OURS = (
    "feedrate.bench.entry",
    "feedrate.bench.check.delivery",
    "feedrate.bench.timing.trial",
    "feedrate.bench.diagnosis.probing",
    "feedrate.bench.diagnosis.ceilings",
    "feedrate.adapters.readers.tfrecord",
    "feedrate.storage.bucket",
)

# Imports make no garbage, and no trial should stop for a collection among all that they made.
gc.disable()
_of_formats = [spec_of(name).library for name in format_names() if not plugin_of(name)]
for _name in (*_LIBRARIES, *filter(None, _of_formats), *LOADERS.values(), *_OURS):
    with suppress(Exception):  # the cell that needs it will fail again, and say why
        import_module(_name)
for _name in build.names():  # as the others' compiled code comes with their import
    with suppress(FeedrateError):
        native.load(_name)
gc.freeze()
gc.enable()
