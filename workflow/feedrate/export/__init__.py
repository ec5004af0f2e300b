"""`loader.py`: the loader of one cell, in one file.

For torch and DALI it is the cell's `Spec`, followed by the very source that was timed.
"""

import textwrap

from feedrate.adapters import DALI
from feedrate.errors import Unsupported
from feedrate.export.cell import ExportedCell
from feedrate.export.literals import Call, Printer
from feedrate.export.source import Name, Source
from feedrate.formats import spec_of
from feedrate.plugins import registry

__all__ = ["NO_RECOMMENDATION", "ExportedCell", "loader_code"]

NO_RECOMMENDATION = 'raise SystemExit("There is no recommendation. See report.html.")\n'

_USAGE = """    loader = make_loader()
    for epoch in range(90):
        loader.set_epoch(epoch)
        for batch in loader:
            ...

Run this file to print its rate."""
_MAKE_LOADER = '''def make_loader(split=None, rank=None, world_size=None, last_batch="even"):
    """Splits other than the one for training are neither shuffled nor augmented."""
    if split is None or split.lower() == SPLIT.lower():'''
_MAIN = 'if __name__ == "__main__":\n    print_rate(make_loader())'


def _about(cell: ExportedCell) -> str:
    """It goes into a docstring, so it holds no word of the user's."""
    row, format = cell.row, cell.manifest.format
    data = spec_of(format).display_name or f"the {format} copy"
    if plugin := cell.plugin:
        paragraphs = [
            f"Reads {data} through the plugin {plugin.name}, so it needs feedrate. The calls "
            f"to the library are in the module {plugin.home}."
        ]
    elif cell.uses_our_loader:
        paragraphs = [f"Reads {data} with feedrate.Loader, so it needs feedrate."]
    else:
        library = "NVIDIA DALI" if row["loader"] == DALI else "PyTorch's DataLoader"
        paragraphs = [
            f"Reads {data} with {library}. It does not need feedrate: the code that was timed "
            "follows `make_loader`."
        ]
    if cell.on_demand:
        paragraphs.append(
            "This is not the code that was measured. The cell timed single requests, which are no "
            "epochs, so this reads the same copy in order."
        )
    if row["stage_s"]:
        paragraphs.append(
            "It was measured on the node's own disk. At the start of a job, copy PATH there, and "
            "point PATH at the copy."
        )
    if cell.on_gpu:
        paragraphs.append("Every tensor but `index` arrives on this rank's GPU: see `find_gpu`.")
    if cell.functions[0]:
        paragraphs.append(
            "The training split goes through FUNCTION, and others through EVAL_FUNCTION."
        )
    if cell.view.get("transform") and row["workload"] != "raw" and row["loader"] == DALI:
        paragraphs.append(
            "Your transform has been written out as DALI's own operators, which differ a little "
            "from it. After a change to it, export this file again."
        )
    return "\n\n".join(textwrap.fill(text, 96) for text in paragraphs)


def _make_loader(cell: ExportedCell, printer: Printer) -> str:
    training = printer.lines(cell.loader_call(training=True), "return ", indent=8)
    try:
        other = printer.lines(cell.loader_call(training=False), "return ", indent=4)
    except Unsupported as error:
        other = printer.lines(Call(ValueError, (str(error),), {}), "raise ", indent=4)
    return "\n".join([_MAKE_LOADER, training, other])


def loader_code(cell: ExportedCell) -> str:
    if cell.manifest.plugged:
        registry.plugin(cell.manifest.format)  # or say that it is gone
    printer, constants = Printer(), cell.constants
    assignments = "\n".join(printer.lines(own, f"{name} = ") for name, own in constants.items())
    make_loader = _make_loader(cell, printer)
    roots = [name for name in printer.names if name.module != "builtins"]
    roots.append(Name("feedrate.export.runtime", "print_rate"))
    if cell.plugin or cell.uses_our_loader:
        roots.append(Name("feedrate", ""))
    source = Source(roots, taken=[*constants, "make_loader"])
    head = "\n\n".join([f'"""{_about(cell)}\n\n{_USAGE}\n"""', source.imports(), assignments])
    return "\n\n\n".join([head, make_loader, source.definitions(), _MAIN]) + "\n"
