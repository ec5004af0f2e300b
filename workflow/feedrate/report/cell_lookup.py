"""Finds the cell that a user means by its id, or by some words such as `tar+dali`."""

import re
from typing import Any

from feedrate.adapters.access import SHUFFLED
from feedrate.bench.cells import Row, copy_name, describe
from feedrate.errors import FeedrateError, quoted, unknown
from feedrate.formats.variants import DEFAULT
from feedrate.workloads import WORKLOAD_ORDER


def words_of(wanted: str) -> list[str]:
    return [*filter(None, re.split(r"[\s,+.]+", wanted))]


def _words(row: Row) -> set[str]:
    keys = ("storage", "format", "variant", "loader", "workload", "access", "cache", "sweep")
    words = [*(row[key] for key in keys), copy_name(row), *words_of(row["cell"])]
    return {word.lower() for word in words if word}


def _distance_from_training(row: Row) -> tuple[Any, ...]:
    return (
        row["status"] != "ok",
        row["variant"] != DEFAULT,
        not row["decides"],
        row["access"] != SHUFFLED,
        bool(row["sweep"]),
        WORKLOAD_ORDER.index(row["workload"]),
        not row["tuned"],
        -(row["samples_per_s"] or 0),
    )


def find_cell(summary: list[Row], recommended: str | None, wanted: str) -> Row:
    """No words mean the recommended cell, which is also preferred among those that match."""
    cells, words = {row["cell"]: row for row in summary}, [w.lower() for w in words_of(wanted)]
    known = sorted({word for row in summary for word in _words(row)})
    if word := next((word for word in words if word not in known), None):
        raise FeedrateError(f"no cell matches {quoted(wanted)}: {unknown('word', word, known)}")
    if not (found := [row for row in summary if _words(row).issuperset(words)]):
        raise FeedrateError(f"no cell matches {quoted(wanted)}. summary.csv lists the cells.")
    row = cells.get(wanted.strip()) or min(
        found, key=lambda row: (row["cell"] != recommended, *_distance_from_training(row))
    )
    if row["status"] != "ok":
        raise FeedrateError(f"{describe(row)} did not run: {row['status']}: {row['reason']}.")
    return row
