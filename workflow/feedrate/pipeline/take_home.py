"""Loader code for a cell of an outdir: `loader.py`, and what `feedrate loader` prints."""

from pathlib import Path
from typing import Any

from feedrate.bench.cells import measured_split
from feedrate.durable import read_json
from feedrate.pipeline.job import Job
from feedrate.report.loader_code import loader_code
from feedrate.report.summary import Conversions, Summary


def recommended(job: Job, summary: Summary, answer: dict[str, Any], copies: Conversions) -> str:
    arguments = {"seed": job.settings["seed"], **job.view}
    split = measured_split(read_json(Path(job.scan))["splits"])
    return loader_code(summary, answer, arguments, split, job.settings["train_function"])
