"""Trials, the state of the machine around them, and the search for settings."""
