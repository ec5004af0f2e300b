"""A batch is a dict of outputs. These are the names in it that are not fields."""

from typing import Any

Batch = dict[str, Any]

INDEX = "index"  # each sample's record, or a clip's first
PADDING = "padding"
COUNT = "count of samples"  # only where the benchmark runs the user's own loader

# Extra outputs for the delivery check. The pipeline is otherwise the one that is timed.
STORED = "proof: stored"  # each sample's stored bytes, by field
CHOSEN = "proof: chosen"  # what was chosen at random for each sample, such as its crop
RESAMPLING_FILTER = "proof: filter"  # that of its pictures, unless it is bilinear
STORED_LABELS = "proof: labels"  # where a user's function has put others in their place
