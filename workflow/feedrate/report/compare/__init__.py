"""`feedrate compare`: what changed between two runs."""
