"""`loader.py`: the code of one cell, put together from the templates in `pieces/`.

The pieces repeat what `loaders/` and `workloads/` do, in code that does not need feedrate. A change
to the work of an adapter belongs in its piece too.
"""

import textwrap
from functools import cache
from typing import Any

import jinja2

from feedrate.report.loader_code import literals
from feedrate.report.loader_code.facts import Recipe, facts_of
from feedrate.report.loader_code.tidying import tidied

__all__ = ["NO_RECOMMENDATION", "Recipe", "loader_code"]

NO_RECOMMENDATION = 'raise SystemExit("There is no recommendation. See report.html.")\n'


def _about(recipe: Recipe, facts: dict[str, Any]) -> str:
    """It goes into a docstring, so it holds no word of the user's."""
    row, format = recipe.row, recipe.manifest.format
    data = {"files": "loose files", "existing": "your own shards"}.get(format, f"the {format} copy")
    if plugin := facts["plugin"]:
        paragraphs = [
            f"Reads {data} through the plugin {plugin.name}, so it needs feedrate. The calls "
            f"to the library are in the module {plugin.home}. Each pass is a new epoch."
        ]
    elif facts["ours"]:
        paragraphs = [f"Reads {data} with feedrate.Loader, so it needs feedrate."]
    else:
        library = "NVIDIA DALI" if row["loader"] == "dali" else "PyTorch's DataLoader"
        paragraphs = [f"Reads {data} with {library}. It does not need feedrate."]
    if facts["on_demand"]:
        paragraphs.append(
            "This is not the code that was measured. The cell timed single requests, which are no "
            "epochs, so this reads the same copy in order."
        )
    if row["stage_s"]:
        paragraphs.append(
            "It was measured on the node's own disk. At the start of a job, copy PATH there, and "
            "point PATH at the copy."
        )
    if facts["cuda"]:
        paragraphs.append("Every tensor but `index` arrives on this rank's GPU: see `find_gpu`.")
    if facts["function"]:
        paragraphs.append("Only the training split goes through your function.")
    return "\n\n".join(textwrap.fill(text, 96) for text in paragraphs)


@cache
def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "pieces"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters |= {"literal": literals.literal, "assign": literals.assignment}
    return templates.get_template("loader.py.jinja")


def loader_code(recipe: Recipe) -> str:
    facts = facts_of(recipe)
    return tidied(_template().render(facts, about=_about(recipe, facts)))
