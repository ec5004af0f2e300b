"""The plan of the timed rules: `bench_<format>`, `final`, `diagnose` and `profile`."""

import secrets
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from feedrate import machine
from feedrate.adapters import CPU
from feedrate.adapters.access import request_size
from feedrate.bench.plan import BenchOptions
from feedrate.config import Settings
from feedrate.durable import fingerprint
from feedrate.formats import default_formats, format_names
from feedrate.formats.variants import DEFAULT
from feedrate.pipeline.job_params import (
    BenchParams,
    ProfileParams,
    RankedParams,
    Receipt,
    TimedParams,
    WriteParams,
)
from feedrate.pipeline.outdir import DIAGNOSE, FINAL, PROFILE, WRITE, WRITES, trials_name
from feedrate.pipeline.plan.context import Context
from feedrate.pipeline.plan.convert import ConvertPlan
from feedrate.pipeline.plan.scan import ScanPlan
from feedrate.storage import S3Path
from feedrate.storage.cassandra_url import CASSANDRA
from feedrate.usercode import code_checksum, file_of


def needs_gpu(settings: Settings) -> bool:
    """`raw` and requests on demand give bytes, which stay where they are."""
    epochs = any(request_size(access) is None for access in settings.access)
    return settings.device != CPU and epochs and {*settings.reading_workloads} != {"raw"}


class BenchPlan:
    def __init__(self, run: Context, scan: ScanPlan, convert: ConvertPlan) -> None:
        self._run, self._scan, self._convert, settings = run, scan, convert, run.settings
        uses_database = bool(settings.cassandra or settings.source.kind == CASSANDRA)
        self.options = BenchOptions(
            **run.values("loaders", "seed", "cache"),
            workloads=settings.reading_workloads,
            batch_size=settings.batch,
            memory=settings.memory or 0,
            **run.values("access", "sweep", "nodes"),
            device=settings.device if needs_gpu(settings) else CPU,
            preset=settings.preset_name,
            world_size=settings.world_sizes,
            cluster=run.cluster,
            view=settings.view,
            train_function=settings.train_function or "",
            eval_function=(settings.eval_function or "") if "eval" in settings.workloads else "",
            fit_batch=not scan.is_plain_folder and "batch_size" not in settings.model_fields_set,
            baseline=settings.baseline or "",
            baseline_beside=[
                next(iter(settings.locations_of(run.formats[0]))),
                run.formats[0],
                DEFAULT,
            ]
            if settings.baseline
            else [],
            remote=[name for name, at in settings.locations.items() if isinstance(at, S3Path)]
            + [CASSANDRA] * uses_database,
        )
        scratches = {name: at.pattern for name, at in settings.scratches.items()}
        code = run.decide("code", lambda: [code_checksum(file_of(f)) for f in settings.user_code])
        self._timed: dict[str, Any] = {
            "options": self.options,
            "scratches": scratches,
            "code": code,
        }
        self.receipts = {format: self._receipt(format) for format in format_names()}
        self.required = [self.receipts[format] for format in run.benchmarked]
        self.due: list[str] = run.decide(
            "to be timed",
            lambda: [f for f, path in self.receipts.items() if not Path(path).exists()],
        )
        # These take turns in one job. But a cluster's jobs have a time limit, and scratch would
        # need room for all copies at once.
        missing = [name for name in run.benchmarked if name in self.due]
        self.together = missing if len(missing) > 1 and not (run.cluster or scratches) else []
        self.joint = run.receipt("bench", fingerprint(self.required))

    @cached_property
    def tried(self) -> list[str]:
        """The receipt of `try_transform`, if there is anything to try."""
        run, options = self._run, self.options
        if not (run.settings.transform or run.settings.eval_transform or options.baseline):
            return []
        given = (options.view, options.workloads, options.baseline, self._timed["code"])
        key = fingerprint(self._scan.receipt, *given, run.decide("machine", self._machine))
        return [run.receipt("try_transform", key)]

    @property
    def tried_before(self) -> list[str]:
        """Conversion waits for that, so that a transform that fails wastes no time."""
        return self.tried if self.required else []

    def is_forced(self, format: str) -> bool:
        """Whether the user asked for new trials, in place of those that could be kept."""
        targets = [format, f"bench_{format}", *(["all"] if format in self._run.formats else [])]
        return format in self._run.benchmarked and self._run.invocation.forces(*targets)

    def _has_trials(self, name: str) -> bool:
        return (self._run.outdir.path / trials_name(name)).exists()

    def _machine(self) -> list[Any]:
        """On a cluster this is not the machine that measures, and each trial records its own."""
        if self._run.cluster:
            return [machine.versions()]
        gpu = [] if self.options.device == CPU else [machine.gpu()]
        return [machine.processor(), self._run.cores, machine.memory(), *gpu, machine.versions()]

    def _receipt(self, format: str) -> str:
        run = self._run

        def is_valid(_: Path, receipt: Receipt) -> bool:
            redo = format in run.benchmarked and (receipt["faults"] or self.is_forced(format))
            return self._has_trials(format) and not redo

        key = fingerprint(
            self._convert.verified(format),
            self._timed | {"options": asdict(self.options)},
            # Results from another machine or other libraries are never ranked with this one's.
            run.decide("machine", self._machine),
            *run.plugin_states(run.settings.loaders),
        )
        return run.reuse_or_new(f"bench_{format}", key, is_valid)

    @cached_property
    def reported(self) -> dict[str, str]:
        """By format: the required receipts, and those of other formats that are current."""
        receipts, benchmarked = self.receipts.items(), self._run.benchmarked
        return self._run.decide(
            "reported", lambda: {f: p for f, p in receipts if f in benchmarked or Path(p).exists()}
        )

    @cached_property
    def final(self) -> str:
        invocation = self._run.invocation

        def is_valid(_: Path, receipt: Receipt) -> bool:
            redo = receipt["faults"] or invocation.forces(FINAL)
            return self._has_trials(FINAL) and not (redo and invocation.reaches_final)

        return self._run.reuse_or_new(FINAL, fingerprint(self.reported), is_valid)

    @property
    def required_final(self) -> list[str]:
        return [self.final] if self._run.invocation.reaches_final else []

    @property
    def has_final(self) -> bool:
        return self._run.decide(
            "has final", lambda: bool(self.required_final) or Path(self.final).exists()
        )

    @cached_property
    def diagnosis(self) -> str:
        def is_valid(_: Path, receipt: Receipt) -> bool:
            redo = receipt["target_rate"] != self._run.settings.target_rate
            redo |= "stopped" in receipt or self._run.invocation.forces(DIAGNOSE)
            return self._has_trials(DIAGNOSE) and not (redo and self._diagnoses)

        key = fingerprint(self.reported, self.has_final and self.final)
        return self._run.reuse_or_new(DIAGNOSE, key, is_valid)

    @property
    def _diagnoses(self) -> bool:
        return self._run.settings.diagnose and self._run.invocation.reaches_final

    @property
    def required_diagnosis(self) -> list[str]:
        return [self.diagnosis] if self._diagnoses else []

    def write_params(self) -> WriteParams:
        locations = self._run.settings.locations.items()
        return WriteParams(
            **self._scan.job_params,
            formats=[name for name in default_formats() if name in self._run.settings.formats],
            storages={name: str(at) for name, at in locations if isinstance(at, Path)},
            rounds=self.options.budget.rounds,
        )

    @cached_property
    def write(self) -> str:
        run = self._run

        def is_valid(_: Path, receipt: Receipt) -> bool:
            redo = receipt["faults"] or run.invocation.forces(WRITE, "all")
            return Path(run.output(WRITES)).exists() and not (redo and run.invocation.reaches_final)

        key = fingerprint(asdict(self.write_params()), run.decide("machine", self._machine))
        return run.reuse_or_new(WRITE, key, is_valid)

    @property
    def required_write(self) -> list[str]:
        is_wanted = WRITE in self._run.settings.workloads and self._run.invocation.reaches_final
        return [self.write] if is_wanted else []

    @property
    def profile(self) -> str:
        """It is made anew whenever it is asked for, as any of the code may have changed."""
        return self._run.receipt(PROFILE, self._run.decide(PROFILE, secrets.token_hex)[:8])

    def timed_params(self) -> TimedParams:
        return TimedParams(**self._scan.job_params, **self._timed)

    def params(self, *formats: str) -> BenchParams:
        return BenchParams(
            **self._scan.job_params,
            **self._timed,
            afresh=[*filter(self.is_forced, formats)],
            conversions={format: self._convert.verified(format) for format in formats},
            receipts={format: self.receipts[format] for format in formats},
            staged_from=next(iter(self._run.settings.locations)),
        )

    def ranked_params(self, step: str = "") -> RankedParams:
        return RankedParams(
            **self._scan.job_params,
            **self._timed,
            afresh=[step] if step and self._run.invocation.forces(step) else [],
            benchmarks=self.reported,
            final=self.has_final,
            target_rate=self._run.settings.target_rate,
        )

    def profile_params(self) -> ProfileParams:
        profile = self._run.settings.profile
        return ProfileParams(
            **vars(self.ranked_params()), cell=profile.wanted, packages=profile.packages
        )
