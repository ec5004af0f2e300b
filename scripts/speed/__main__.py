"""Measures feedrate beside its peers, and prints each ratio with its target."""

import argparse
import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from feedrate import machine
from speed.data import Bench
from speed.ratios import HEAD

TOPICS = ("writing", "indexing", "raw", "cold", "train", "clips", "chunks", "opening", "gil")
ON_REQUEST = ("gpu",)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/measure speed", description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of ImageNet-sized JPEGs")
    parser.add_argument("folder", type=Path, help="for the data, which later runs use again")
    parser.add_argument("topics", nargs="*", help=f"some of {', '.join(TOPICS + ON_REQUEST)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a share of the usual samples")
    given = parser.parse_args()
    if unknown := {*given.topics} - {*TOPICS, *ON_REQUEST}:
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")
    bench = Bench(given.photos.absolute(), given.folder.absolute(), given.rounds, given.scale)
    about = {"processor": machine.processor(), "cores": machine.cores(), **machine.versions()}
    print(", ".join(f"{name} {value}" for name, value in about.items()), HEAD, sep="\n\n")
    for topic in given.topics or TOPICS:
        ratios = []
        for ratio in import_module(f"speed.{topic}").measure(bench):
            print(ratio.row(), flush=True)
            ratios.append(asdict(ratio))
        results = json.dumps({"machine": about, "ratios": ratios}, indent=1)
        (bench.folder / f"{topic}.json").write_text(results)


if __name__ == "__main__":
    main()
