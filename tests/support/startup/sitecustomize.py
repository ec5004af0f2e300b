"""Runs in every Python that a test starts. Imports make many objects and no garbage.

With the usual settings, the collector takes a third of the time to import Snakemake or torch.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
