"""Workloads: what a loader does to a sample between storage and the batch."""

WORKLOADS = ("raw", "train", "eval")
