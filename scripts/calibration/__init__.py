"""Checks of the benchmark itself, and the loaders that they enter."""
