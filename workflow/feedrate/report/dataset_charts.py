"""The charts of the dataset and of its copies."""

from collections.abc import Iterator
from typing import Any

from feedrate import console
from feedrate.bench.cells import copy_name
from feedrate.report import drawing
from feedrate.report.charts import Chart
from feedrate.report.drawing import Bar

_MOST_CLASSES = 12


def costs(facts: dict[str, Any]) -> list[Chart]:
    copies = [copy for copy in facts["copies"] if "write_s" in copy and not copy["in_place"]]
    if not (copies := [copy for copy in copies if "stage_s" not in copy]):
        return [Chart("Size and conversion time", "Nothing was converted. Add to formats.")]
    several = len({copy["storage"] for copy in copies}) > 1
    names = [copy_name(copy) + f" ({copy['storage']})" * several for copy in copies]
    sizes, times = [], []
    for name, copy in zip(names, copies, strict=True):
        seconds = copy["write_s"] + copy["index_s"]
        sizes.append(Bar(name, copy["disk_bytes"], console.size(copy["disk_bytes"])))
        times.append(Bar(name, seconds, console.duration(seconds)))
    whole = f"The samples themselves take {console.size(facts['bytes'])}."
    return [
        Chart("Size on disk", whole, drawing.bars(sizes)),
        Chart("Conversion time", "To write and index each copy.", drawing.bars(times)),
    ]


def contents(overview: dict[str, Any], noun: str) -> Iterator[Chart]:
    if (sizes := overview.get("sizes")) and sizes["largest"] > 1.05 * sizes["smallest"]:
        drawn = drawing.histogram(sizes["edges"], sizes["counts"], "bytes", f"{noun}s")
        yield Chart("Sizes", f"How many {noun}s have each size, as stored.", drawn)
    if classes := overview.get("classes"):
        shown = classes["largest"][:_MOST_CLASSES]
        some = len(shown) < classes["total"]
        caption = f"The {len(shown)} largest of {classes['total']:,}." * some
        bars = [Bar(name, count, f"{count:,}") for name, count in shown]
        yield Chart(f"{noun.capitalize()}s in each class", caption, drawing.bars(bars))
