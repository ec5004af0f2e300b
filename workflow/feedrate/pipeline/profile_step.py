"""The step that profiles one cell. It reads the results, and adds nothing to them."""

from dataclasses import replace
from typing import Any

from feedrate import machine
from feedrate.bench.cells import Cell, copy_name, describe
from feedrate.durable import read_json
from feedrate.errors import FeedrateError, quoted
from feedrate.loaders import CPU, plugin_of
from feedrate.pipeline.job import Job, Receipt
from feedrate.pipeline.outdir import PROFILE, RECOMMENDATION, SUMMARY
from feedrate.pipeline.report_steps import gather
from feedrate.pipeline.timed_steps import brief_of, runner_of, still_there
from feedrate.profiling.folder import NAMES, Folder
from feedrate.profiling.passes import Profile, Profiler
from feedrate.report.choosing import choose
from feedrate.report.names import settings_text
from feedrate.report.summary import read_summary

_LONGER = 2.5  # than a ceiling is timed, for each profiler
_ON_A_GPU = (
    "The stages are the processor's work, and not the GPU's. The consumer's wait for a batch to "
    "arrive there counts as transfer."
)


def _last_lines(row: dict[str, Any], found: Profile, folder: Folder) -> list[str]:
    stages, given = found.stages, settings_text(found.subject.settings)
    who = "One rank alone" if row["world_size"] > 1 else "It"
    rate, ranked = stages.samples / stages.seconds, row["samples_per_s"]
    return [
        f"Profile of {describe(row)}, on {row['storage']}" + f" ({given})" * bool(given) + ":",
        *stages.as_table(),
        f"  {who} gave {rate:,.0f} samples/s while profiled. The ranking has {ranked:,.0f}.",
        *(f"  {note}" for note in (*found.notes, *[_ON_A_GPU] * (row["device"] != CPU))),
        "",
        *(str(folder.path / name) for name in NAMES if name in found.texts),
    ]


def profile(job: Job) -> Receipt:
    summary = read_summary(job.outdir.path / SUMMARY)
    row = choose(summary, read_json(job.outdir.path / RECOMMENDATION)["cell"], job.cell)
    cell, copies = Cell.from_columns(row), gather(job, with_final=False)[1]
    if cell.loader == "dali" and cell.device != CPU:
        raise FeedrateError(
            f"{describe(row)} cannot be profiled: DALI's operators on a GPU cannot be timed one "
            "by one. Name another cell, such as profile=dali+raw."
        )
    if plugin := plugin_of(cell.format, cell.loader):
        raise FeedrateError(
            f"{describe(row)} cannot be profiled: the stages of {plugin.title} are its own. "
            "Name another cell, such as profile=files+torch."
        )
    copy = copies[cell.copy]
    if not still_there({cell.copy: copy}):
        raise FeedrateError(
            f"{quoted(copy['folder'])} is gone or has changed. The target {cell.format} renews it."
        )
    ledger = job.outdir.state / "profiles" / f"{cell.id}.json"
    folder = Folder(job.outdir.path / PROFILE / cell.id, ledger)
    folder.refuse_foreign()

    brief = replace(brief_of(job, copies.values()), nodes=1)
    with runner_of(job, PROFILE, brief, [copy], None) as runner:
        if "refused" in copy:
            raise FeedrateError(f"{copy_name(copy)} cannot be staged: {copy['refused']}.")
        profiler = Profiler(brief.effort.ceiling_s * _LONGER, runner.timeout)
        # Of several ranks the first, with its share of the node.
        cores = max(1, machine.cores() // -(-cell.world_size // cell.nodes))
        subject = runner.subject(cell, row["settings"] or {}, cores=cores)
        found = profiler.profile(subject, job.packages)
    folder.replace(found.texts)
    return {"lines": _last_lines(row, found, folder)}
