"""Workloads: what a loader does to a sample between storage and the batch."""

WORKLOAD_ORDER = ("train", "eval", "raw")  # by nearness to training
WORKLOADS = ("raw", "train", "eval")
WRITE = "write"  # in a config, beside those
