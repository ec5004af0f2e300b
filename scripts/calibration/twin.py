"""`feedrate.Loader` under a second name."""

from feedrate.loaders.ours import choices, defaults, feed

__all__ = ["choices", "defaults", "feed"]
