"""Runs one step with this copy of the package, whether or not it is installed."""

import gc
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    home = Path(__file__).parents[2]
    # A checkout goes first. A site-packages goes last, or it would hide a conda environment's own.
    if home.name == "workflow":
        sys.path.insert(0, str(home))
        os.environ["PYTHONPATH"] = os.pathsep.join(
            [str(home), *filter(None, [os.getenv("PYTHONPATH")])]
        )
    else:
        sys.path.append(str(home))

    from feedrate.pipeline.job import main

    status = main(*sys.argv[1:])
    gc.freeze()  # or a short job spends a fifth of its time collecting as it exits
    sys.exit(status)
