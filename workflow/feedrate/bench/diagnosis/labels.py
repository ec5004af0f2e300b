"""How the diagnosis's trials are told apart: by their stage, and the `sweep` of their cell."""

CEILING, SCALING, CHANGE, PACED = "ceiling", "scaling", "change", "paced"

# Ceilings.
BANDWIDTH, OPENS, READS, DECODING, HANDOVER = "bandwidth", "opens", "reads", "decoding", "handover"

# The others are NAME=VALUE.
CORES, TARGET = "cores", "target_rate"
IMAGES, SHARDS, FORMAT, CACHE, BATCH = "images", "shard_size", "format", "cache", "batch_size"
VIDEOS, CHUNKS = "videos", "chunks"  # their values are the options of a variant, as JSON
UNCHANGED = "change=none"
SHRUNK = f"{IMAGES}=jpeg-256"


def label(name: str, value: object) -> str:
    return f"{name}={value}"


def paced_at(target: float) -> str:
    return label(TARGET, f"{target:.10g}")
