"""`feedrate.Loader` under a second name."""

from feedrate.adapters.ours import ADAPTER

__all__ = ["ADAPTER"]
