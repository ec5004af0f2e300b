"""Runs in every Python that a test starts, to save time."""

import atexit
import gc
import os

# With the usual settings, the collector takes a third of the time to import Snakemake or torch.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

os.fsync = os.fstat  # No test cuts the power, and a busy disk can hold a flush up for a minute.
