"""Imports the parts of `streaming` that write and read MDS.

The `__init__` of `streaming` and of `streaming.base` only gather names, among them ready-made
datasets that need torchvision and transformers. Those two files are skipped, unless the program has
imported the package already. Every module that is used runs as it was published.
"""

import sys
from importlib.util import find_spec, module_from_spec

for _name in ("streaming", "streaming.base"):
    if _name not in sys.modules and (_spec := find_spec(_name)):
        sys.modules[_name] = module_from_spec(_spec)

from streaming.base.dataset import StreamingDataset  # noqa: E402
from streaming.base.format import MDSWriter  # noqa: E402
from streaming.base.local import LocalDataset  # noqa: E402
from streaming.base.stream import Stream  # noqa: E402
from streaming.base.world import World  # noqa: E402

__all__ = ["LocalDataset", "MDSWriter", "Stream", "StreamingDataset", "World"]
