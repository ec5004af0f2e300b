"""The plan of one run, as the rules see it. `plan/` has each stage's part."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import feedrate
from feedrate import config
from feedrate.config import Settings
from feedrate.durable import fingerprint
from feedrate.errors import FeedrateError, quoted
from feedrate.pipeline import public_files
from feedrate.pipeline.host import Host, launcher
from feedrate.pipeline.invocation import SCAN_RULES, Invocation
from feedrate.pipeline.job_params import DatasetParams, JobParams, ReportParams, to_json
from feedrate.pipeline.outdir import CONTACT_SHEET, DIAGNOSE, FINAL, MARKDOWN, REPORT, trials_name
from feedrate.pipeline.plan.bench import BenchPlan
from feedrate.pipeline.plan.context import Context
from feedrate.pipeline.plan.convert import ConvertPlan
from feedrate.pipeline.plan.scan import ScanPlan
from feedrate.records.filenames import MANIFEST
from feedrate.sources.registry import FOLDER
from feedrate.sources.summary import SourceSummary


@dataclass(frozen=True)
class PublicFile:
    """A file that a step writes as it goes, and that must outlive a failure of that step.

    So it is the output of a rule of its own, which only waits for the step's receipt.
    """

    path: Path
    name: str  # of its format or step
    receipt: str
    is_made: bool  # by this run, if need be

    @property
    def is_current(self) -> bool:
        return Path(self.receipt).exists()

    def checked_receipt(self) -> str:
        if not self.is_made:
            raise FeedrateError(f"{quoted(self.path)} needs {self.name} in the config key formats.")
        return self.receipt


class Run(Context):
    def __init__(
        self,
        settings: Settings,
        invocation: Invocation,
        summary: SourceSummary | None,
        decided: dict[str, Any] | None = None,
        kind: str = FOLDER,  # AUTO if only the compute nodes can see the source
        host: Host | None = None,
    ) -> None:
        self.host = host or Host()
        self.begin: Callable[[], None] = lambda: None  # before the first job; see `hooks`
        super().__init__(settings, invocation, kind, {} if decided is None else decided)
        self.scan = ScanPlan(self, summary)
        self.convert = ConvertPlan(self, self.scan)
        self.bench = BenchPlan(self, self.scan, self.convert)

    def to_json(self) -> dict[str, Any]:
        _ = self.report_receipt("report"), self.bench.profile  # which decide all that is still open
        return {
            "settings": self.settings.to_remember() | {"outdir": str(self.outdir.path)},
            "overwrite": self.settings.overwrite,
            "invocation": asdict(self.invocation) | {"typed": {}},
            "decided": self.decided,
        }

    @classmethod
    def from_json(
        cls, value: dict[str, Any], summary: SourceSummary | None = None, host: Host | None = None
    ) -> "Run":
        settings = config.parse({"overwrite": value["overwrite"]}, value["settings"])
        return cls(
            settings, Invocation(**value["invocation"]), summary, value["decided"], host=host
        )

    @property
    def threads(self) -> int:
        """For a job that takes the whole machine. On a cluster it asks for a node instead."""
        return 1 if self.cluster else self.cores

    def report_receipt(self, step: str) -> str:
        """For `aggregate` or `report`. Any change in what they are told redoes them."""
        final = self.bench.final if self.bench.has_final else None
        token = self.decide(
            "report", lambda: fingerprint(feedrate.__version__, asdict(self.report_params()), final)
        )
        return self.receipt(step, token)

    def report_params(self) -> ReportParams:
        bench = self.bench
        has_diagnosis = bench.required_diagnosis or Path(bench.diagnosis).exists()
        untouched = (
            self.convert.folder(storage, variant)
            for storage, variant in self.convert.receipts
            if variant.format in bench.reported
            and variant.format not in self.converted
            and storage not in bench.options.remote
        )
        return ReportParams(
            **self.scan.job_params,
            **self.values("target_rate", "seed", "train_function", "eval_function", "demo", "view"),
            benchmarks=bench.reported,
            final=bench.has_final,
            writes=[bench.write] if bench.required_write or Path(bench.write).exists() else [],
            tried=bench.tried,
            diagnosis=bench.diagnosis if has_diagnosis else None,
            gone=[str(folder) for folder in untouched if not (folder / MANIFEST).exists()],
            settings_line=self.settings.model_copy(update={"overwrite": False}).line(),
        )

    @property
    def everything(self) -> list[str]:
        """Snakemake does not remake a missing file in mid-chain unless a target lists it."""
        return [
            self.scan.receipt,
            *self.convert.verified(*self.benchmarked),
            *self.bench.required,
            *self.bench.required_final,
            *self.bench.required_diagnosis,
            *self.bench.required_write,
            self.report_receipt("report"),
            *map(self.output, (REPORT, MARKDOWN, CONTACT_SHEET)),
            *self.finished(self.benchmarked, trials=True),
        ]

    def other_names(self, *files: str | Path) -> list[str]:
        """For files of the outdir, or absolute paths."""
        paths = (self.outdir.path / file for file in files)
        return [name for path in paths for name in public_files.other_names(path, self.invocation)]

    @cached_property
    def datasets(self) -> dict[str, PublicFile]:
        """By the name of the rule that has each `dataset.json` as its output."""
        return {
            f"dataset_{storage}_{variant.folder}".replace("-", "_"): PublicFile(
                path,
                variant.format,
                self.convert.receipts[storage, variant],
                variant.format in self.converted,
            )
            for storage, variant, path in public_files.manifests(self.settings)
        }

    @cached_property
    def trials(self) -> dict[str, PublicFile]:
        bench, found = self.bench, {}
        receipts = bench.receipts | {FINAL: bench.final, DIAGNOSE: bench.diagnosis}
        for name, receipt in receipts.items():
            is_made = (
                name in self.benchmarked or name not in bench.receipts or name in bench.reported
            )
            path = self.outdir.path / trials_name(name)
            found[f"trials_{name}"] = PublicFile(path, name, receipt, is_made)
        return found

    def finished(self, formats: Iterable[str], trials: bool = False) -> list[str]:
        """The public files that need no job, so that options such as `--summary` know of them."""
        files = [file for file in self.datasets.values() if file.name in formats]
        if trials:
            required = (
                *self.bench.required,
                *self.bench.required_final,
                *self.bench.required_diagnosis,
            )
            files += (file for file in self.trials.values() if file.receipt in required)
        return [str(file.path) for file in files if file.path.exists() and file.is_current]

    def job(self, step: str, *formats: str) -> Callable[[Any, Any], list[str]]:
        """A rule's `params`: its command.

        Snakemake does not compare a function of `output` with the last run's. It must not, as the
        names of the receipts decide what runs.
        """
        params: dict[str, Callable[[Any], JobParams]] = {
            **dict.fromkeys(SCAN_RULES, self.scan.params),
            "recode": self.convert.recode_params,
            "dataset": lambda _: DatasetParams(**self.scan.job_params, copy=formats[0]),
            "try_transform": lambda _: self.bench.timed_params(),
            "bench": lambda _: self.bench.params(*formats),
            **dict.fromkeys((FINAL, DIAGNOSE), lambda _: self.bench.ranked_params(step)),
            "write": lambda _: self.bench.write_params(),
            "profile": lambda _: self.bench.profile_params(),
            **dict.fromkeys(("aggregate", "report"), lambda _: self.report_params()),
        }

        def command(wildcards: Any, output: Any) -> list[str]:
            own = params.get(step, self.convert.params)(wildcards)
            return [*launcher(self.host.conda), step, to_json(own)]

        return command
