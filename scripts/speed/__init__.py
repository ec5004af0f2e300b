"""The benchmark behind docs/performance.md: feedrate beside its peers, in one run."""
