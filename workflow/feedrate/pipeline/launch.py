"""Runs one step with this copy of the package, whether or not it is installed."""

import sys
from pathlib import Path

if __name__ == "__main__":
    home = Path(__file__).parents[2]
    # A checkout goes first. A site-packages goes last, or it would hide a conda environment's own.
    sys.path.insert(0 if home.name == "workflow" else len(sys.path), str(home))

    from feedrate.pipeline.job import main

    sys.exit(main(*sys.argv[1:]))
