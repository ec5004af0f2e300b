"""Runs the pipeline in four known situations, follows its advice, and compares the gains."""

import argparse
import json
import random
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from PIL import Image

_TILE, _ACROSS, _TINY = (500, 375), 4, 64
_WITHIN = 0.2


def _make(photos: Path, folder: Path, count: int, large: bool) -> None:
    """Mosaics of 3 megapixels, or crops of 64 pixels."""
    found = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
    tiles = [Image.open(path).convert("RGB").resize(_TILE) for path in found[:300]]
    chance, (width, height) = random.Random(0), _TILE
    for number in range(count):
        picture = Image.new("RGB", (width * _ACROSS, height * _ACROSS) if large else (_TINY, _TINY))
        for place in range(_ACROSS**2 if large else 1):
            corner = (place % _ACROSS * width, place // _ACROSS * height)
            shift = (-chance.randrange(width - _TINY), -chance.randrange(height - _TINY))
            picture.paste(chance.choice(tiles), corner if large else shift)
        (folder / f"class{number % 8}").mkdir(parents=True, exist_ok=True)
        picture.save(folder / f"class{number % 8}/{number}.jpg", quality=90)


def _run(outdir: Path, *config: str) -> tuple[dict[str, Any], pd.DataFrame]:
    command = [sys.executable, "-m", "feedrate", "run", "--config", f"outdir={outdir}", *config]
    with open(outdir.with_suffix(".log"), "a") as log:
        subprocess.run(command, stdout=log, stderr=log, check=True)
    summary = pd.read_csv(outdir / "summary.csv")
    return json.loads((outdir / "recommendation.json").read_text()), summary


def _followed(outdir: Path, answer: dict[str, Any], limit: str, start: str) -> bool:
    advice = next((one for one in answer["advice"] if one["config"].startswith(start)), None)
    print(f"  bottleneck: {answer['bottleneck']}, of {answer['cell']}")
    if not advice:
        print("  no such advice")
        return False
    _, summary = _run(outdir, *shlex.split(advice["config"]), "diagnose=false")
    rows = summary[summary.tuned & summary.sweep.isna() & (summary.workload == answer["workload"])]
    rows = rows[rows.loader == answer["loader"]].set_index(["format", "variant"]).samples_per_s
    before = (answer["format"], answer["variant"])
    new = rows.index[rows.index.get_level_values("variant") != "default"]
    after = new[0] if start == "variants" else ("tar", "default")
    gain = rows[after] / rows[before]
    print(f"  {advice['words']}: promised {advice['gain']:.2f}×, and gave {gain:.2f}×")
    return answer["bottleneck"] == limit and abs(gain / advice["gain"] - 1) <= _WITHIN


def large(photos: Path, folder: Path, *config: str) -> bool:
    """large JPEGs on a warm disk"""
    _make(photos, folder / "large", 256, large=True)
    settings = (f"source={folder / 'large'}", "formats=tar", "batch_size=16", *config)
    answer, _ = _run(folder / "decoding", *settings)
    return _followed(folder / "decoding", answer, "decoding", "variants")


def slow(photos: Path, folder: Path, *config: str) -> bool:
    """tiny files on slow storage"""
    _make(photos, folder / "tiny", 2048, large=False)
    settings = (f"source={folder / 'tiny'}", "storage=s3://feedrate/tiny", "formats=files", *config)
    answer, _ = _run(folder / "requests", *settings)
    return _followed(folder / "requests", answer, "requests", "formats")


def met(photos: Path, folder: Path, *config: str) -> bool:
    """a target_rate that loose files meet"""
    settings = (f"source={photos}", "formats=files,tar", "workloads=train", *config)
    _, summary = _run(folder / "target", *settings, "diagnose=false")
    target = round(summary.samples_per_s[summary.decides & (summary.format == "files")].max() / 2)
    answer, _ = _run(folder / "target", f"target_rate={target}", "diagnose=true")
    print(f"  at {target} samples/s: {answer['cell']}, with {answer['utilisation']:.1%}")
    return answer["format"] == "files" and answer["utilisation"] >= 0.9


def chunks(photos: Path, folder: Path, *config: str) -> bool:
    """patches of a Zarr array whose chunks are whole rows"""
    _make(photos, folder / "large", 32, large=True)
    pictures = [np.asarray(Image.open(path)) for path in sorted(folder.glob("large/*/*"))]
    pixels = np.vstack([np.hstack(pictures[n::8]) for n in range(8)])
    zarr.create_array(folder / "rows.zarr", data=pixels, chunks=(64, *pixels.shape[1:]))
    source = {"path": str(folder / "rows.zarr"), "window": [256, 256]}
    answer, _ = _run(folder / "chunks", f"source={source}", "formats=existing,zarr", *config)
    return _followed(folder / "chunks", answer, answer["bottleneck"], "variants")


def main() -> None:
    situations: dict[str, Callable[..., bool]] = {
        own.__name__: own for own in (large, slow, met, chunks)
    }
    parser = argparse.ArgumentParser("scripts/measure diagnosis", description=__doc__)
    parser.add_argument("situation", choices=situations, help="slow needs scripts/with-s3")
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("folder", type=Path, help="a new folder to work in")
    parser.add_argument("config", nargs="*", help="more settings, such as loaders=torch")
    given = parser.parse_args()
    given.folder.mkdir(parents=True)
    situation = situations[given.situation]
    print(situation.__doc__)
    right = situation(given.photos.resolve(), given.folder.resolve(), *given.config)
    sys.exit(0 if right else "The diagnosis was wrong, or the gain is off by over 20%.")


if __name__ == "__main__":
    main()
