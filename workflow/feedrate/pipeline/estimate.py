"""What a run will take, judged from the source's count and size alone, before any work."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from feedrate import console, machine
from feedrate.bench.cells import WARM, Cell, enough_samples
from feedrate.bench.plan import Brief, main_cells, side_cells, swept
from feedrate.errors import FeedrateError, quoted
from feedrate.formats import BASELINE, EXISTING, FORMATS
from feedrate.formats.variants import DEFAULT, ORIGINAL, Variant
from feedrate.loaders import mismatch
from feedrate.loaders.access import request_size
from feedrate.pipeline.run import Run
from feedrate.pipeline.sizes import image_bytes
from feedrate.storage import Location, alike

# Bytes that a record takes beyond its image: headers and padding, or the rest of a disk block.
_FRAMING = {"tar": 1900, BASELINE: 2048}
_USUAL_FRAMING, _INDEX = 100, 100

# One core of a recent server, and a local SSD.
_DECODE_S, _DECODE_BYTES_PER_S = 0.0007, 45e6
_READ_S, _READ_BYTES_PER_S = 0.00003, 600e6
_COPY_S, _COPY_BYTES_PER_S = 0.0002, 100e6  # written, then verified
_JOB_S, _PROCESS_S = 4.0, 0.3
_CORES_OF_A_NODE = 64


def records(run: Run) -> tuple[int, float]:
    """Their number, and their mean size."""
    files = run.listed.files
    return min(run.settings.limit or files, files), run.listed.bytes / files


def expected(run: Run) -> Brief:
    """The brief as a timed job on this machine would settle it."""
    variants = (v for format in {*FORMATS, *run.converted} for v in run.settings.copies(format))
    sizes = {v.encoding: run.listed.files * image_bytes(v, run.listed) for v in variants}
    return run.brief.on_a_machine(machine.memory(), sizes)


def _to_convert(run: Run) -> Iterator[tuple[Location, Variant]]:
    for (storage, variant), current in run.copies().items():
        if variant.format in run.converted and not current:
            yield run.folder(storage, variant), variant


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def _taken(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            total += sum(os.lstat(f"{parent}/{name}").st_size for name in names)
    return total


def disk(run: Run) -> dict[Path, float]:
    """The further bytes needed on each disk, by a folder on it. Compression is not counted on."""
    (count, _), source = records(run), run.settings.source.path
    wanted: dict[Path, float] = {}
    if not source and not Path(run.scanned).exists():
        wanted[run.outdir.demo(run.settings.seed)] = run.listed.bytes
    for folder, variant in _to_convert(run):
        images = count * image_bytes(variant, run.listed)
        if variant.images != ORIGINAL:
            wanted[run.outdir.recoded(variant.encoding)] = images
        # To add up what a begun copy holds would be too much for a login node.
        if not isinstance(folder, Path) or (run.cluster and folder.exists()):
            continue
        wanted[folder] = count * _INDEX
        may_stay = variant.folder == EXISTING or (variant.folder == BASELINE and run.listed.loose)
        if not may_stay or not alike(folder, source or run.outdir.path):
            wanted[folder] += images + count * _FRAMING.get(variant.format, _USUAL_FRAMING)
    disks: dict[int, Path] = {}
    needs: Counter[Path] = Counter()
    for folder, total in wanted.items():  # what a folder holds is kept or replaced
        ours = folder.is_relative_to(run.outdir.state)
        there = _existing(run.outdir.path if ours else folder.parent)
        needs[disks.setdefault(there.stat().st_dev, there)] += int(total) - _taken(folder)
    return {folder: need for folder, need in needs.items() if need > 0}


def refuse_small_disks(needs: dict[Path, float]) -> None:
    for folder, need in needs.items():
        space = shutil.disk_usage(folder)
        if space.total and space.free < need:  # some mounts give no size
            raise FeedrateError(
                f"the copies need about {console.size(need)} on the disk of {quoted(folder)}, "
                f"which has {console.size(space.free)} free. Set limit, formats or storage; or "
                "disk_check=false if they will fit."
            )


def _cores(run: Run) -> int:
    return _CORES_OF_A_NODE if run.cluster else run.cores


def _trial_s(run: Run, cell: Cell, size: float) -> tuple[float, float]:
    """The time of a cell's check, and of one trial."""
    samples = min(records(run)[0], enough_samples(_cores(run), cell.batch_size))
    if request_size(cell.access):
        samples = min(samples, 2048)
    epoch = samples * (_READ_S + size / _READ_BYTES_PER_S)
    if cell.workload != "raw":
        epoch = samples * (_DECODE_S + size / _DECODE_BYTES_PER_S) / _cores(run)
    name, value = swept(cell)
    timed = epoch * (value if name == "epochs" else 1)
    if cell.cache == WARM and name != "epochs":
        timed = 1.5 * max(epoch, run.brief.effort.window_s)
    return _PROCESS_S + 3 * epoch, (_PROCESS_S + timed) * min(cell.world_size, 2)


def _benchmark_s(run: Run, variant: Variant) -> tuple[float, float]:
    """The time of a copy's cells, and of its share of the final."""
    brief = expected(run)
    effort, size = brief.effort, image_bytes(variant, run.listed)
    total = longest = 0.0
    for main in main_cells(brief, ("", variant.format, variant.name), variant.encoding):
        if mismatch(main.format, main.loader):
            continue
        check, trial = _trial_s(run, main, size)
        tuning = max(effort.tuning_s, 3.5 * trial) if main.tuned else 0
        total += check + tuning + trial * effort.rounds_of(main.workload)
        longest = max(longest, trial)
        for side in side_cells(brief, main):
            check, trial = _trial_s(run, side, size)
            rounds = effort.rounds_of(side.workload, defaults=not side.sweep)
            total += (check + trial * rounds) * (1 if side.sweep else 0.7)  # or the search's best
    return total, 1.3 * longest * effort.most_final_rounds


def diagnosis_s(run: Run) -> float:
    brief, size = expected(run), records(run)[1]
    cells = main_cells(brief, ("", BASELINE, DEFAULT), ORIGINAL)
    trial = max(_trial_s(run, cell, size)[1] for cell in cells)
    ceilings = 6 * len(run.settings.storages) + 3 * len(brief.loaders)
    total = _JOB_S + ceilings * (2 * _PROCESS_S + brief.effort.ceiling_s / 2)
    total += trial * (6 + 3 * brief.effort.rounds)  # on fewer cores, and with changes
    return total + 4 * brief.effort.paced_s * bool(run.settings.target_rate)


def timed_seconds(run: Run, final: bool) -> float:
    """For the final, or the longest of the formats' jobs."""
    formats = {*FORMATS, *run.benchmarked}
    costs = [[_benchmark_s(run, v) for v in run.settings.copies(format)] for format in formats]
    own, shares = ([sum(cost[n] for cost in copies) for copies in costs] for n in (0, 1))
    return (sum(shares) if final else max(own)) * len(run.settings.storages)


def seconds(run: Run) -> float:
    (count, size), total = records(run), 0.0
    decoding = count * (_DECODE_S + size / _DECODE_BYTES_PER_S) / run.cores
    if not Path(run.scanned).exists() and not run.listed.spooled:
        total += _JOB_S + decoding * (10 if run.settings.demo else 1)
    variants = [variant for _, variant in _to_convert(run)]
    total += 4 * decoding * len({v.encoding for v in variants if v.images != ORIGINAL})
    for variant in variants:
        copying = count * (_COPY_S + image_bytes(variant, run.listed) / _COPY_BYTES_PER_S)
        total += (_JOB_S + copying) / min(run.cores, run.parts * len(variants))
    final = any(not Path(path).exists() for path in run.finals)
    for format in run.benchmarked:
        own, share = zip(*(_benchmark_s(run, v) for v in run.settings.copies(format)), strict=True)
        if not Path(run.measured[format]).exists():
            total += _JOB_S + sum(own) * len(run.settings.storages)
        total += max(share) * final * len(run.settings.storages)
    return total + sum(diagnosis_s(run) for path in run.diagnoses if not Path(path).exists())


def line(run: Run, needs: dict[Path, float]) -> str:
    """Empty if there is nothing to do."""
    if not (total := seconds(run)):
        return ""
    text = f"estimated time: about {console.duration(max(10, total))}"
    text += f" on {console.counted(run.cores, 'core')}"
    text += ", and more for S3" * bool(run.brief.remote)
    disks = (
        f"{console.size(need)} of the {console.size(shutil.disk_usage(folder).free)} free "
        f"at {quoted(folder)}"
        for folder, need in needs.items()
    )
    room = f"disk: {', '.join(disks) or 'no more than now'}"
    return f"estimated {room}" if run.cluster else f"{text}; {room}"  # the queue sets the time
