"""The delivery check, which a cell must pass before it is timed."""
