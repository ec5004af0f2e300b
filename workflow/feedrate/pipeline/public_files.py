"""The files that a target or a user's rule may ask for, by any of their names."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from feedrate.config import Settings
from feedrate.formats import format_names
from feedrate.formats.variants import Variant
from feedrate.pipeline import outdir
from feedrate.pipeline.invocation import Invocation
from feedrate.records.filenames import MANIFEST

_RULES = {
    "scan": (outdir.TABLE, outdir.SKIPPED),
    "aggregate": (outdir.SUMMARY, outdir.RECOMMENDATION, outdir.LOADER),
    "report": (outdir.REPORT, outdir.MARKDOWN, outdir.CONTACT_SHEET),
}


def manifests(settings: Settings) -> Iterator[tuple[str, Variant, Path]]:
    """Each copy's storage and `dataset.json`. Snakemake knows no S3, and braces are its own."""
    for variant in (own for name in format_names() for own in settings.copies(name)):
        for storage, location in settings.locations_of(variant.format).items():
            if isinstance(location, Path) and not {"{", "}"} & {*str(location)}:
                yield storage, variant, location / variant.folder / MANIFEST


def trial_rules() -> dict[str, str]:
    """By the name of their folder in `benchmarks`."""
    own = {name: name for name in (outdir.FINAL, outdir.DIAGNOSE)}
    return {name: f"bench_{name}" for name in format_names()} | own


def with_rules(asked: Invocation, settings: Settings, given_outdir: str) -> Invocation:
    """Puts the rule that makes each file in its place, and notes how the files are spelt."""
    rules = {settings.outdir / name: rule for rule, names in _RULES.items() for name in names}
    rules |= {settings.outdir / outdir.trials_name(n): rule for n, rule in trial_rules().items()}
    rules |= {path: f"convert_{variant.format}" for _, variant, path in manifests(settings)}

    def rule_of(name: str) -> str | None:
        return None if name.isidentifier() else rules.get(Path(os.path.realpath(name)))

    files = [name for name in (*asked.targets, *asked.forced) if rule_of(name)]
    spellings = [name if os.path.isabs(name) else os.path.relpath(name) for name in files]
    if asked.is_module:
        folders = (given_outdir, f"{given_outdir}/data", *settings.locations.values())
        for folder in (own for own in folders if isinstance(own, str | Path)):
            spellings += (os.path.relpath(folder), os.path.abspath(folder))
    # The target `report` measures nothing, but a file is made with all that it needs.
    whole = {"aggregate": "all", "report": "all"}
    return replace(
        asked,
        targets=tuple(whole.get(rule, rule) if (rule := rule_of(n)) else n for n in asked.targets),
        forced=tuple(rule_of(name) or name for name in asked.forced),
        spellings=sorted({*spellings}),
    )


def other_names(path: Path, asked: Invocation) -> list[str]:
    """Snakemake compares paths as text, so a rule lists its file under each."""
    found = set[str]()
    for spelling in asked.spellings:
        if path.is_relative_to(real := os.path.realpath(spelling)):
            found.add(os.path.normpath(os.path.join(spelling, path.relative_to(real))))
    return sorted(name for name in found - {str(path)} if not {"{", "}"} & {*name})
