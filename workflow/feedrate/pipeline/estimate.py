"""The disk and the time that a run will take, judged from the source's listing before any work."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from feedrate import console, machine
from feedrate.adapters import mismatch
from feedrate.adapters.access import request_size
from feedrate.bench.cells import WARM, Cell, enough_samples
from feedrate.bench.plan import BenchOptions, main_cells, side_cells, swept
from feedrate.dataset.preparation import SMALL_CHANGE
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import default_formats, spec_of
from feedrate.formats.variants import DEFAULT, ORIGINAL, Variant
from feedrate.pipeline import replacement
from feedrate.pipeline.run import Run
from feedrate.sources.summary import SourceSummary
from feedrate.storage import Location, alike
from feedrate.storage.cassandra_url import CASSANDRA

_INDEX = 100  # bytes a record
_BYTES_A_PIXEL = {"jpeg": 0.4, "png": 1.7, "pixels": 3.0}  # of photographs
_USUAL = (500, 375, 107_000)  # ImageNet's width, height and bytes

# One core of a recent server, and a local SSD.
_DECODE_S, _DECODE_BYTES_PER_S = 0.0005, 75e6
_READ_S, _READ_BYTES_PER_S = 0.00003, 1e9
_COPY_S, _COPY_BYTES_PER_S = 0.0002, 150e6  # written, then verified
_JOB_S, _PROCESS_S, _COMPARING_S = 3.0, 0.2, 0.4
_CORES_OF_A_NODE = 64


@cache
def _headers(examples: tuple[tuple[str, int], ...]) -> list[tuple[int, int, int]]:
    from PIL import Image

    found = []
    for path, size in examples:
        with suppress(Exception), Image.open(path) as image:  # the scan will name a broken one
            found.append((image.width, image.height, size))
    return found or [_USUAL]


def image_bytes(variant: Variant, summary: SourceSummary) -> float:
    """The mean size of a variant's images."""
    mean = summary.bytes / summary.files
    if variant.images not in _BYTES_A_PIXEL:
        return mean
    headers = _headers(summary.examples)
    pixels = sum(
        width * height * min(1.0, (variant.short_side or width) / min(width, height)) ** 2
        for width, height, _ in headers
    )
    # Shrunk images are of one size whatever the source's were.
    images = len(headers) if variant.short_side else sum(size for *_, size in headers) / mean
    return _BYTES_A_PIXEL[variant.images] * pixels / images


def _bytes_under(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            total += sum(os.lstat(f"{parent}/{name}").st_size for name in names)
    return total


def _disk_needed(run: Run) -> dict[Path, float]:
    """The further bytes needed on each disk, by a folder on it. Compression is not counted on."""
    count, summary, source = run.scan.record_count, run.scan.summary, run.settings.source.path
    wanted: dict[Path, float] = {}
    if not source and not Path(run.scan.receipt).exists():
        wanted[run.outdir.demo(run.settings.seed)] = summary.bytes
    for folder, variant in run.convert.to_convert():
        images = count * image_bytes(variant, summary)
        if variant.recoding:
            wanted[run.outdir.recoded(variant.recoding)] = images
        # To add up what an unfinished copy holds would be too much for a login node.
        if not isinstance(folder, Path) or (run.cluster and folder.exists()):
            continue
        wanted[folder] = count * _INDEX
        spec, already_loose = spec_of(variant.format), summary.loose and variant.name == DEFAULT
        may_stay = spec.users_shards or (spec.file_per_payload and already_loose)
        beside = source if isinstance(source, Location) else run.outdir.path
        if not variant.options.server and not (may_stay and alike(folder, beside)):
            wanted[folder] += images + count * spec.record_overhead
    disks: dict[int, Path] = {}
    needs: Counter[Path] = Counter()
    for folder, total in wanted.items():  # what a folder holds is kept or replaced
        ours = folder.is_relative_to(run.outdir.state)
        wanted_in = run.outdir.path if ours else folder.parent
        existing = next(path for path in (wanted_in, *wanted_in.parents) if path.exists())
        disk = disks.setdefault(existing.stat().st_dev, existing)
        needs[disk] += int(total) - _bytes_under(folder)
    return {folder: need for folder, need in needs.items() if need > 0}


def _refuse_small_disks(needs: dict[Path, float]) -> None:
    for folder, need in needs.items():
        space = shutil.disk_usage(folder)
        if space.total and space.free < need:  # some mounts give no size
            raise FeedrateError(
                f"the copies need about {console.size(need)} on the disk of {quoted(folder)}, "
                f"which has {console.size(space.free)} free. Set limit, formats or storage; or "
                "disk_check=false if they will fit."
            )


class _CopySeconds(NamedTuple):
    cells: float
    final: float  # the copy's share of it


def expected_options(run: Run) -> BenchOptions:
    """The options as a timed job on this machine would complete them."""
    variants = (
        v for format in {*default_formats(), *run.converted} for v in run.settings.copies(format)
    )
    summary = run.scan.summary
    sizes = {v.encoding: summary.files * image_bytes(v, summary) for v in variants}
    return run.bench.options.on_a_machine(machine.cache_memory(), sizes)


def _trial_s(run: Run, options: BenchOptions, cell: Cell, size: float) -> tuple[float, float]:
    """The time of a cell's check, and of one trial."""
    cores = _CORES_OF_A_NODE if run.cluster else run.cores
    samples = min(run.scan.record_count, enough_samples(cores, cell.batch_size))
    if request_size(cell.access):
        samples = min(samples, 2048)
    epoch = samples * (_READ_S + size / _READ_BYTES_PER_S)
    if cell.workload != "raw":
        epoch = samples * (_DECODE_S + size / _DECODE_BYTES_PER_S) / cores
    name, value = swept(cell)
    timed = epoch * (value if name == "epochs" else 1)
    if cell.cache == WARM and name != "epochs":
        timed = 1.3 * max(epoch, options.budget.window_s)
    if options.reads_whole(cell):
        timed = max(epoch, 10 * options.budget.window_s)
    check = _PROCESS_S + 2 * epoch + (0 if cell.workload == "raw" else _COMPARING_S)
    return check, (_PROCESS_S + timed) * min(cell.world_size, 2)


def _benchmark_s(run: Run, variant: Variant) -> _CopySeconds:
    options = expected_options(run)
    budget, size = options.budget, image_bytes(variant, run.scan.summary)
    total = longest = 0.0
    for main in main_cells(options, ("", variant.format, variant.name), variant.encoding):
        if mismatch(main.format, main.loader):
            continue
        (check, trial), rounds = (
            _trial_s(run, options, main, size),
            budget.least_rounds_of(main.cache),
        )
        trials = rounds + (budget.rounds - rounds) / 6  # few cells stay in the race
        if options.reads_whole(main):
            trials = budget.rounds
        if main.tuned and (main.workload == "raw" or budget.tunes_all):
            trials += 4 if options.reads_whole(main) else 2.4
        total += check + trials * trial
        total += budget.tuning_s / 2 if main.tuned and budget.tunes_all else 0
        longest = max(longest, trial)
        for side in side_cells(options, main):
            check, trial = _trial_s(run, options, side, size)
            rounds = budget.rounds if side.sweep else budget.default_rounds
            total += (check + trial * rounds) * (1 if side.sweep else 0.5)  # or the search's best
    return _CopySeconds(total, final=1.6 * longest * budget.final_rounds if budget.tuning_s else 0)


def writing_s(run: Run) -> float:
    """Each format has about two writers, and each of those seven trials of 400 samples a round."""
    job, trial = (
        run.bench.write_params(),
        2 * _PROCESS_S + 400 * run.scan.record_bytes / _COPY_BYTES_PER_S,
    )
    return _JOB_S + 14 * len(job.formats) * len(job.storages) * job.rounds * trial


def diagnosis_s(run: Run) -> float:
    options, size = expected_options(run), run.scan.record_bytes
    cells = main_cells(options, ("", run.formats[0], DEFAULT), ORIGINAL)
    trial = max(_trial_s(run, options, cell, size)[1] for cell in cells)
    ceilings = 6 * len(run.settings.storages) + 3 * len(options.loaders)
    total = _JOB_S + ceilings * (2 * _PROCESS_S + options.budget.ceiling_s / 2)
    total += trial * (5 + options.budget.rounds)  # on fewer cores, and with changes
    return total + (4 * options.budget.paced_s if run.settings.target_rate else 0)


def timed_seconds(run: Run, final: bool) -> float:
    """For the final, or the longest of the formats' jobs."""
    formats = {*default_formats(), *run.benchmarked}
    costs = [[_benchmark_s(run, v) for v in run.settings.copies(format)] for format in formats]
    if final:
        return len(run.settings.storages) * sum(cost.final for copies in costs for cost in copies)
    return len(run.settings.storages) * max(sum(cost.cells for cost in copies) for copies in costs)


def _run_seconds(run: Run) -> float:
    count, size, total = run.scan.record_count, run.scan.record_bytes, 0.0
    decoding = count * (_DECODE_S + size / _DECODE_BYTES_PER_S) / run.cores
    shares = [run.convert.share_to_write(*copy) for copy in run.convert.pending]
    if _pending([run.scan.receipt]) and run.scan.summary.loose:
        total += _JOB_S + min(shares, default=1) * decoding * (10 if run.settings.demo else 1)
    variants = [variant for _, variant in run.convert.pending]
    total += 4 * decoding * len({v.recoding for v in variants if v.recoding})
    for variant, share in zip(variants, shares, strict=True):
        copying = (
            share * count * (_COPY_S + image_bytes(variant, run.scan.summary) / _COPY_BYTES_PER_S)
        )
        total += _JOB_S / len(variants) + copying / run.convert.parts
    if (
        shares and max(shares) <= SMALL_CHANGE and run.outdir.loaders.exists()
    ):  # its trials are kept
        return total + 4 * _JOB_S * bool(run.benchmarked)
    storages = len(run.settings.storages)
    for format in run.benchmarked:
        costs = [_benchmark_s(run, variant) for variant in run.settings.copies(format)]
        if _pending([run.bench.receipts[format]]):
            total += _JOB_S / (len(run.bench.together) or 1)
            total += storages * sum(cost.cells for cost in costs)
        if _pending(run.bench.required_final):
            total += storages * max(cost.final for cost in costs)
    total += writing_s(run) if _pending(run.bench.required_write) else 0
    return total + (diagnosis_s(run) if _pending(run.bench.required_diagnosis) else 0)


def _pending(receipts: list[str]) -> bool:
    return not all(Path(path).exists() for path in receipts)


def check_and_estimate(run: Run, executes: bool = True) -> tuple[str, float]:
    """At the start, or in the job that lists. Gives the estimate, if any, and its seconds."""
    replacement.check_mounted(run.settings, run.scan.summary, run.outdir, run.converted, run.kind)
    needs = _disk_needed(run)
    if executes and run.settings.disk_check:
        _refuse_small_disks(needs)
    if run.invocation.is_module or not (seconds := _run_seconds(run)):  # its targets are unknown
        return "", 0
    disks = (
        f"{console.size(need)} of the {console.size(shutil.disk_usage(folder).free)} free "
        f"at {quoted(folder)}"
        for folder, need in needs.items()
    )
    space = f"disk: {', '.join(disks) or 'no more than now'}"
    if run.cluster:  # the queue sets the time
        return f"estimated {space}", 0
    time = f"about {console.duration(max(10, seconds))} on {console.counted(run.cores, 'core')}"
    if run.bench.options.remote:
        time += ", and more for " + (
            "Cassandra" if run.bench.options.remote == [CASSANDRA] else "S3"
        )
    return f"estimated time: {time}; {space}", seconds
