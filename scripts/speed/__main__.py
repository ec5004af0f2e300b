"""Measures feedrate beside its peers, and prints each ratio with its target."""

import argparse
import json
import logging
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from feedrate import machine
from speed.cells import CellFailed
from speed.data import Bench
from speed.ratios import HEAD, Failure

TOPICS = tuple(
    "writing indexing raw checking cold train recipes steps clips chunks opening gil tokens "
    "patches videos arrays rows".split()
)
ON_REQUEST = ("gpu", "cores")


def main() -> int:
    parser = argparse.ArgumentParser("scripts/measure speed", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet-sized JPEGs")
    parser.add_argument("folder", type=Path, help="for the data, which later runs use again")
    parser.add_argument("topics", nargs="*", help=f"some of {', '.join(TOPICS + ON_REQUEST)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual samples")
    parser.add_argument("--tuning", type=float, default=Bench.tuning_s, help="seconds for a cell")
    parser.add_argument("--verbose", action="store_true", help="print each rate as it is measured")
    given = parser.parse_args()
    if given.verbose:
        logging.basicConfig(format="%(message)s")
        logging.getLogger("speed").setLevel(logging.INFO)
    if unknown := {*given.topics} - {*TOPICS, *ON_REQUEST}:
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")
    places = given.photos.absolute(), given.folder.absolute()
    bench, failed = Bench(*places, given.rounds, given.scale, given.tuning), False
    bench.folder.mkdir(parents=True, exist_ok=True)
    about = {"processor": machine.processor(), "cores": machine.cores(), **machine.versions()}
    print(", ".join(f"{name} {value}" for name, value in about.items()), HEAD, sep="\n\n")
    for topic in given.topics or TOPICS:
        ratios = []
        for ratio in import_module(f"speed.{topic}").measure(bench):
            print(ratio.row(), flush=True)
            ratios.append(asdict(ratio))
            failed |= isinstance(ratio, Failure)
        results = json.dumps({"machine": about, "ratios": ratios}, indent=1)
        (bench.folder / f"{topic}.json").write_text(results)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CellFailed as failure:
        sys.exit(str(failure))
