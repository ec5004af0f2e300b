import csv
import random

import pytest

import made_up
import making
from feedrate.bench.cells import Cell
from feedrate.bench.isolation import Outcome
from feedrate.bench.trials import TrialLog, read_trials
from feedrate.report.summary import read_summary, summarise, write_summary
from feedrate.sources.scan.skipped import write_skipped
from feedrate.spreadsheets import guarded, unguarded

NAMES = ["=cmd|' /C calc'!A0", "+1", "-x", "@a", " =1", "\t=1", "a;=1", "a\n=1", "a\r=1", '"=1']
NAMES += ["'=1", "'twas", "a-b", "猫"]


def formulas(path):
    """As spreadsheets split the file, in any country."""
    found = []
    for delimiter in ",;\t":
        with open(path, newline="", encoding="utf-8") as file:
            found += [text for row in csv.reader(file, delimiter=delimiter) for text in row]
    return [text for text in found if text.lstrip().startswith(tuple("=+-@"))]


def test_any_text_comes_back_exactly():
    chance = random.Random(0)
    for _ in range(5000):
        text = "".join(chance.choices("'\"=-; \t\na", k=chance.randrange(8)))
        assert unguarded(guarded(text)) == text


@pytest.mark.parametrize("value", [-1, -0.5, None, "a-b", "'twas", '{"seed": -1}'])
def test_what_is_no_formula_is_left_alone(value):
    assert guarded(value) == value


def test_names_stay_text_among_the_skipped(out):
    out.mkdir(exist_ok=True)
    write_skipped(out / "skipped.csv", [(name, f"{name} is empty") for name in NAMES])
    assert not formulas(out / "skipped.csv")
    found = making.skipped(out)
    assert [unguarded(name).removeprefix("./") for name in found] == NAMES
    assert [*map(unguarded, found.values())] == [f"{name} is empty" for name in NAMES]


def test_names_stay_text_among_the_trials(tmp_path):
    log = TrialLog(path := tmp_path / "trials.csv", "the same")
    for name in NAMES:
        work = {"workload": "raw", "batch_size": 1, "tuned": True}
        cell = Cell(storage=name, format="tar", loader="torch", **work)
        log.add(cell, "check", {"folder": name}, Outcome("failed", reason=name))
    assert not formulas(path)
    assert read_trials(path) == log.rows


def test_names_stay_text_in_the_summary(tmp_path):
    each = (made_up.trials("tar", "torch", 1, 0, "failed", name, storage=name) for name in NAMES)
    summary = summarise([trial for own in each for trial in own], {})
    write_summary(path := tmp_path / "summary.csv", summary)
    assert not formulas(path)
    for found, row in zip(read_summary(path), summary, strict=True):
        assert all(found[key] == row[key] for key in ("cell", "storage", "reason", "settings"))
