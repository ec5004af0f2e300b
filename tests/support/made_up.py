"""Made-up results, as the report's step hands them to the page and to `report.md`."""

import base64
from itertools import product

import numpy as np

from feedrate.adapters import LOADERS
from feedrate.bench.cells import Cell, copy_key
from feedrate.bench.trials import COLUMNS, TRAFFIC
from feedrate.report.answers import Answer
from feedrate.report.diagnosis import Ceiling, Findings, Paced, TriedChange
from feedrate.report.recommendation import recommend
from feedrate.report.summary import summarise
from feedrate.report.verdict import Verdict
from making import FORMATS, jpeg

SCRIPT = "<script>alert(1)</script>"
NAMES = [SCRIPT, r"$\frac{$ a|b `c` [d](e) *f*", "猫\n\x00\udcff", "W" * 300]
MACHINE = {"processor": "Some processor", "system": "Linux x86_64", "cores": 8}
MACHINE |= {"memory_bytes": 32e9, "versions": {"torch": "2.13.0", "dali": "2.4.0"}}
QUESTIONS = (
    "Will converting help?|What limits the rate?|What would make it faster?|Will it feed my GPU?|"
    "How many workers, and which shard size?|Is the shuffle good enough?|Which files are bad?"
).split("|")


def trials(format, loader, rate, rounds=3, status="ok", reason="", quality=1, later=None, **cell):
    cell = {"storage": "local", "workload": "train", "tuned": True, "batch_size": 128} | cell
    row = dict.fromkeys(COLUMNS, 1) | Cell(format=format, loader=loader, **cell).columns()
    row |= {"other_load": 0, "projected": None, "read_per_byte": None, "job": ""}
    row |= dict.fromkeys(TRAFFIC, 123_456 if cell["storage"] == "s3" else None)
    row |= {"later_epoch_per_s": later}  # only a library that caches what it takes from S3 has one
    row |= {"status": status, "reason": reason, "settings": {"workers": 8, "prefetch": 2}}
    ranks = cell.get("world_size", 1)
    row |= {"alone_per_s": 1.2 * rate / ranks if ranks > 1 else None, "peak_memory_bytes": 9e8}
    row |= {"samples": rate, "cpu_s": 8, "wait_p50_s": 0.002, "wait_p99_s": 0.08}
    timed = {"stage": "round", "shuffle_quality": None}
    spread = [1, 0.98, 1.02][:rounds]
    check = row | {"stage": "check", "shuffle_quality": quality}
    return [check, *(row | timed | {"samples_per_s": rate * share} for share in spread)]


def matrix(rate, formats=FORMATS, **cell):
    """Every pair. The rates have from three to five digits, so text sorts unlike numbers."""
    pairs = product(enumerate(formats), enumerate(LOADERS))
    return [
        trial
        for (f, format), (n, loader) in pairs
        for trial in trials(
            format,
            loader,
            rate * (0.6 + 0.45 * n) * (1 + 0.11 * (3 * f % 5)),
            quality=1 if loader == "feedrate" or not f else 0.98 - 0.04 * f - 0.1 * n,
            **cell,
        )
    ]


def copy(row):
    known = {key: row[key] for key in ("storage", "format", "variant", "lossy")}
    known |= {"folder": f"/results/data/{row['format']}", "in_place": row["format"] == "files"}
    cost = {"write_s": len(row["format"]), "index_s": 0.4, "verify_s": 1.2, "shards": 8}
    return known | cost | {"disk_bytes": 5e8 + 1e7 * len(row["format"])}


def results(trials, **more):
    """The summary, the recommendation, the verdict and the facts, with no diagnosis."""
    summary = summarise(trials, {})
    copies = {copy_key(row): copy(row) for row in summary}
    answer = recommend(summary, {key: value["folder"] for key, value in copies.items()})
    facts = {"demo": False, "source": "/data/pictures", "noun": "image", "subject": "pictures"}
    facts |= {"records": 5000, "bytes": 5.5e8, "media": ["jpeg"], "fields": {}, "found": ""}
    facts |= {"splits": {"train": 5000}, "split": "train", "classes": ["cat", "dog"], "notes": []}
    facts |= {"bad": 0, "ignored": 0, "left_out": 0, "examples": [], "windows": {}, "view": {}}
    facts |= {"settings": {"target_rate": None, "train_function": None}, "drift": 1.03}
    facts |= {"settings_line": "preset=standard", "machine": MACHINE, "copies": [*copies.values()]}
    facts |= {"measured_from": "2026-01-02 03:04", "measured_to": "2026-01-02 03:14 UTC"}
    facts |= {"findings": Findings(), "waits": {}, "overview": {}, "loose": True}
    facts |= {"cache_memory": 3e10}
    return summary, answer, Verdict("A headline.", [], []), facts | more


def overview(names):
    picture = base64.b64encode(jpeg(0)).decode()
    classes = [[name, 900 - 100 * n] for n, name in enumerate(names)]
    sizes = {"edges": [2000, 20_000, 200_000, 2_000_000], "counts": [100, 4700, 200]}
    copied = {"groups": 2, "extra": 3, "across_splits": 1, "other_labels": 1, "examples": [names]}
    return {
        "sizes": sizes | {"smallest": 2000, "median": 110_000, "largest": 1_999_999},
        "classes": {"total": 9, "largest": classes, "smallest": classes[-1], "unlabelled": 2},
        "dimensions": {"sampled": 64} | dict.fromkeys(("median", "smallest", "largest"), (50, 37)),
        "thumbnails": [{"name": name, "label": name, "jpeg": picture} for name in names],
        "duplicates": copied,
    }


def diagnosed(trials, names=("cat", "dog")):
    """With every finding, and a verdict of the greatest length that is allowed for."""
    summary, answer, _, facts = results(trials, overview=overview(names), classes=[*names])
    deciding = [row for row in summary if row["decides"]]
    for row in deciding:
        rate = row["samples_per_s"]
        row |= {"bandwidth_per_s": 90_000, "reading_per_s": 9 * rate, "handover_per_s": 50_000}
        row |= {"decoding_per_s": 1.1 * rate, "bottleneck": "decoding"}
    waits = np.random.default_rng(0).exponential(3, (len(deciding), 200)).round(2).tolist()
    facts["waits"] = {row["cell"]: own for row, own in zip(deciding, waits, strict=True)}
    facts["findings"] = Findings(
        ceilings=[Ceiling("Bandwidth of local, warm", "9.9 GB/s", "Large reads on every core.")],
        scaling={answer["cell"]: [(n, n, 900 * n**0.9) for n in (1, 2, 4, 8)]},
        changes=[
            TriedChange(
                "images", "storing JPEG at 256 px", 2.1, 2, 2.3, 4e3, "variants={}", True, True
            ),
            TriedChange("shards", "shards of 1 GB", 0.99, None, None, 2e3, "shard_size=1GB", False),
        ],
        paced=[Paced(answer["cell"], 0.978, 3, 200, 0.04, 5.5, waits[0])],
        notes=["The cold ceiling could not be measured."],
    )
    facts |= {"bad": len(names), "examples": [[name, "an empty file"] for name in names]}
    facts["settings"]["target_rate"] = 1500
    words = ("Decoding takes most of the time, at 2,345 samples/s on 8 cores. " * 3)[:170]
    answers = [Answer(question, "No, not by much.", words) for question in QUESTIONS]
    cautions = [f"{name} was left out." for name in names]
    verdict = Verdict(
        "Use WebDataset tar with feedrate.Loader.", [words[:140]] * 4, cautions, answers
    )
    return summary, answer, verdict, facts


def standard(reason="a sample came twice"):
    return [
        *matrix(1000),
        *matrix(700, tuned=False, rounds=1),
        *matrix(20_000, workload="raw"),
        *matrix(6000, workload="raw", cache="cold"),
        *trials("memmap", "torch", 1, 0, status="wrong", reason=reason),
    ]


def everything():
    """S3, ranks, sweeps, variants and a weak shuffle."""
    two = ("files", "tar")
    return [
        *(
            trial
            for storage, ranks in product(("local", "s3"), (1, 2, 8))
            for trial in matrix(1e3 * ranks**0.8, two, storage=storage, world_size=ranks)
        ),
        *(t for n in (0, 2, 8) for t in matrix(300 + n, two, sweep=f"workers={n}", world_size=8)),
        *trials("tar", "dali", 1, 0, "timeout", "no batch in 600 s", sweep="workers=64"),
        *trials("tar", "torch", 900, storage="s3", sweep="cached=1", later=7000),
        *trials("litdata", "torch", 800, storage="s3", later=6000),
        *trials("tar", "dali", 9000, variant="small", images="jpeg-256", world_size=8),
        *trials("zarr", "torch", 9000, quality=0.3, world_size=8),
        *trials("tar", "feedrate", 900, workload="raw", access="single", batch_size=1),
    ]
