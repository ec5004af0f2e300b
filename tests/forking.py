"""Imports Snakemake once, which takes two seconds, and forks a run for each line of its input."""

import gc
import json
import os
import sys
from importlib import import_module

from snakemake.cli import get_argument_parser, main

if __name__ == "__main__":
    get_argument_parser()  # which imports the plugins
    import_module("smart_open")
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
            continue
        sys.argv, cwd, environment, log = json.loads(line)
        os.chdir(cwd)
        os.environ.clear()
        os.environ.update(environment)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 1)
        os.dup2(1, 2)
        main()
