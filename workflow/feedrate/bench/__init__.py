"""Checks each loader's delivery, then times it."""
