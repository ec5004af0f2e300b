"""Phrases that the page and `report.md` share."""

from collections.abc import Iterator
from typing import Any

from feedrate import console
from feedrate.bench.cells import COLD
from feedrate.report.sections import Ranking

_IN_WRITING = "\xa0\u200c\u200d\u202f\u3000"  # spaces and joiners that ordinary names have


def printable(text: str) -> str:
    """On one line, with control characters and undecodable bytes spelt out."""
    return "".join(c if c.isprintable() or c in _IN_WRITING else ascii(c)[1:-1] for c in text)


def extent(facts: dict[str, Any]) -> str:
    records = console.counted(facts["records"], facts["noun"])
    cores = console.counted(facts["machine"]["cores"], "core")
    return f"{records}, {console.size(facts['bytes'])}, {cores}"


def circumstances(facts: dict[str, Any]) -> dict[str, str]:
    machine = facts["machine"]
    cores, memory = console.counted(machine["cores"], "core"), console.size(machine["memory_bytes"])
    parts = (machine["processor"], cores, f"{memory} of memory", machine.get("gpu"))
    return {
        "Machine": ", ".join(filter(None, (*parts, machine["system"]))),
        "Measured": f"{facts['measured_from']} to {facts['measured_to']}",
        "Settings": facts["settings_line"],
        "Versions": ", ".join(f"{name} {number}" for name, number in machine["versions"].items()),
    }


def marks(ranking: Ranking) -> Iterator[str]:
    """What the signs and the less usual columns of its table mean."""
    if any(row["finalist"] for row in ranking.passed):
        yield "A star marks rates from the final, in which the leaders took turns."
    if any(row["place"] == 1 and not row["ties_with_fastest"] for row in ranking.passed):
        yield "† is slower than the fastest, but too near the cells above it to be placed apart."
    if ranking.first["world_size"] > 1:
        yield (
            "Scaling efficiency compares the ranks with one that does its part while the others "
            "rest."
        )


def proof_of_cold(ranking: Ranking) -> Iterator[str]:
    if ranking.first["cache"] != COLD or not ranking.passed:
        return
    if seen := [row["resident"] for row in ranking.passed if row["resident"] is not None]:
        yield f"At most {max(seen):.1%} of the data was cached when a trial began."
    read = [row["bytes_read"] for row in ranking.passed]
    yield f"Trials read {console.size(min(read))} to {console.size(max(read))} from the device."
