"""The workload `write`: batches that are appended and flushed, then read back."""
