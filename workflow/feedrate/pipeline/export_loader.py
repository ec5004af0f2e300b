"""Loader code for a cell of an outdir: `loader.py`, and what `feedrate loader` prints."""

from pathlib import Path
from typing import Any

from feedrate.bench.cells import copy_key, copy_name, is_yours
from feedrate.dataset.manifest import Manifest
from feedrate.durable import read_json, write_json
from feedrate.errors import FeedrateError, quoted
from feedrate.export import NO_RECOMMENDATION, ExportedCell, loader_code
from feedrate.pipeline.job_params import ReportParams
from feedrate.pipeline.outdir import SUMMARY, Outdir
from feedrate.report.cell_lookup import find_cell
from feedrate.report.summary import Conversions, Summary, read_summary
from feedrate.storage import locate


def _manifests(outdir: Outdir) -> dict[str, Any]:
    """By seal. They come from the outdir, as the storage may be gone or far away."""
    found = {}
    for path in outdir.conversions.glob("*/indexed.json"):
        if indexed := read_json(path):
            found[indexed["manifest"]["seal"]] = indexed["manifest"]
    return found


def _without_data_files(manifest: dict[str, Any]) -> dict[str, Any]:
    """A Zarr copy may list a million chunks. Only the COCO files bear on the code."""
    checksums = manifest["checksums"].items()
    return manifest | {"checksums": {n: file for n, file in checksums if n.endswith(".coco.json")}}


def _exported_cell(saved: dict[str, Any], row: dict[str, Any]) -> ExportedCell:
    if is_yours(row):
        raise FeedrateError("that row is your own loader, so there is nothing to export.")
    if not (copy := saved["copies"].get(".".join(copy_key(row)))):
        raise FeedrateError(
            f"the outdir no longer describes the {copy_name(row)} copy. "
            f"Run again with -R convert_{row['format']}."
        )
    manifest = Manifest.from_json(locate(copy["folder"]), copy["manifest"])
    return ExportedCell(
        row,
        manifest,
        seed=saved["seed"],
        view=saved["view"],
        function=saved["function"],
        eval_function=saved.get("eval_function"),
    )


def recommended(
    job: ReportParams, summary: Summary, answer: dict[str, Any], copies: Conversions
) -> str:
    """It also saves all that `code_for` needs."""
    manifests = _manifests(job.outdir)
    known = {
        ".".join(key): {"folder": copy["folder"], "manifest": _without_data_files(manifest)}
        for key, copy in copies.items()
        if (manifest := manifests.get(copy.get("seal", "")))
    }
    saved = {
        "recommended": answer["cell"],
        "seed": job.seed,
        "view": job.view,
        "function": job.train_function,
        "eval_function": job.eval_function,
        "copies": known,
    }
    write_json(job.outdir.loaders, saved, indent=None)
    if answer["cell"] is None:
        return NO_RECOMMENDATION
    row = next(row for row in summary if row["cell"] == answer["cell"])
    try:
        return loader_code(_exported_cell(saved, row))
    except FeedrateError as error:  # which must not cost the report
        return f"raise SystemExit({str(error)!a})\n"


def code_for(path: Path, wanted: str) -> str:
    saved = read_json(Outdir(path).loaders)
    if not saved or not (path / SUMMARY).is_file():
        raise FeedrateError(
            f"{quoted(path)} holds no results to take a loader from. Give the outdir of a run "
            "that has reached its report."
        )
    row = find_cell(read_summary(path / SUMMARY), saved["recommended"], wanted)
    return loader_code(_exported_cell(saved, row))
