"""How the terminal, the page and `report.md` word formats, loaders, rates and the run."""

from typing import Any

from feedrate import console
from feedrate.adapters import OURS
from feedrate.bench.cells import Row, copy_name, is_yours
from feedrate.errors import some
from feedrate.formats import format_names, plugin_of, spec_of
from feedrate.formats.variants import DEFAULT
from feedrate.plugins.registry import plugins

CONTACT_SHEET = "contact_sheet.html"
_LOADERS = {"torch": "PyTorch's DataLoader", "dali": "DALI", OURS: "feedrate.Loader"}
_ALLOWED = "\xa0\u200c\u200d\u202f\u3000"  # spaces and joiners that ordinary names have


def settings_text(settings: dict[str, Any] | None) -> str:
    return ", ".join(f"{name}={value}" for name, value in (settings or {}).items())


def copy_text(row: Row) -> str:
    """A plugin that is no longer installed goes by its name."""
    if is_yours(row):
        return "your data"
    title = spec_of(row["format"]).title if row["format"] in format_names() else row["format"]
    return title if row["variant"] == DEFAULT else f"{title} ({row['variant']})"


def loader_text(row: Row) -> str:
    format, loader = row["format"], row["loader"]
    if is_yours(row):
        return "your loader"
    if plugin_of(format) or format not in format_names():
        return "its own loader"
    return _LOADERS.get(loader) or (plugins()[loader].title if loader in plugins() else loader)


def pair_text(row: Row) -> str:
    return f"{copy_text(row)} with {loader_text(row)}"


def pair(row: Row) -> str:
    """The short form of `pair_text`, as a user would type it."""
    return f"{copy_name(row)} + {row['loader']}"


def utilisation_text(share: float) -> str:
    """Rounded down, so that what misses the bar never seems to reach it."""
    return f"{int(100 * share + 1e-9)}%"


def rate_text(rate: float) -> str:
    return f"{rate:,.{0 if rate >= 10 else 1}f} samples/s"


def undecoded_text(workload: str, facts: dict[str, Any]) -> str:
    """The names of the fields that the workload delivered as stored bytes, or ""."""
    return some(facts.get("undecoded", {}).get(workload, []))


def printable(text: str) -> str:
    """On one line, with control characters and undecodable bytes spelt out."""
    return "".join(c if c.isprintable() or c in _ALLOWED else ascii(c)[1:-1] for c in text)


def dataset_line(facts: dict[str, Any]) -> str:
    records = console.counted(facts["records"], facts["noun"])
    cores = console.counted(facts["machine"]["cores"], "core")
    return f"{records}, {console.size(facts['bytes'])}, {cores}"


def run_details(facts: dict[str, Any]) -> dict[str, str]:
    machine = facts["machine"]
    cores, memory = console.counted(machine["cores"], "core"), console.size(machine["memory_bytes"])
    parts = (machine["processor"], cores, f"{memory} of memory", machine.get("gpu"))
    return {
        "Machine": ", ".join(filter(None, (*parts, machine["system"]))),
        "Measured": f"{facts['measured_from']} to {facts['measured_to']}",
        "Settings": facts["settings_line"],
        "Versions": ", ".join(f"{name} {number}" for name, number in machine["versions"].items()),
    }
