"""What each job asks for: here, a share of the machine; on a cluster, memory, time and nodes."""

import math
from collections.abc import Callable
from typing import Any

from feedrate.adapters import CPU
from feedrate.formats import plugin_of
from feedrate.pipeline import estimate
from feedrate.pipeline.run import Run

MACHINE = 1000  # a timed job takes all of this resource, and so runs alone
TIMED = ("bench", "final", "diagnose", "profile", "write")
_LIGHT_RECORDS, _LIGHT_BYTES = 200_000, 1_000_000_000

_BASE_MB, _PLUGIN_MB, _BYTES_A_RECORD = 1000, 3000, 16
_INDEX_BYTES_FROM_S3 = 80  # a record's spans, label and path, which a folder would only map
# Well under what a busy parallel file system or S3 gives one job.
_RECORD_S, _BYTES_PER_S = 0.005, 20e6
_SERIAL_RECORD_S = 0.0002
_LEAST_MINUTES, _MOST_MINUTES = 15, 720  # a job that runs out of time goes on in its next attempt


def light_rules(run: Run) -> tuple[str, ...]:
    """Those that are small enough to run on the login node, and spare the queue."""
    if not run.scan.is_listed:
        return ()
    if run.scan.summary.files > _LIGHT_RECORDS or run.scan.summary.bytes > _LIGHT_BYTES:
        return ()
    return ("prepare", "index", "scan") if run.scan.source_is_visible else ("prepare", "index")


def _has_plugins(run: Run) -> bool:
    return any(map(plugin_of, run.converted))


def _seconds(run: Run, step: str) -> float:
    if not run.scan.is_listed:
        return 3600  # for listing a source of unknown size
    records, size = run.scan.record_count, run.scan.record_bytes
    if step == "write":
        return 5 * estimate.writing_s(run)
    if step in TIMED:
        usual = estimate.timed_seconds(run, step != "bench")
        usual = estimate.diagnosis_s(run) if step == "diagnose" else usual
        return (15 if run.bench.options.remote else 5) * usual
    if step == "try_transform":
        return 0
    if step == "scan":
        restaged = 0 if run.scan.summary.loose else records * size  # as text and ragged arrays are
        return run.scan.summary.files * _SERIAL_RECORD_S + restaged / _BYTES_PER_S
    copies = len(run.convert.pending)
    if step in ("prepare", "index"):
        zips = any(variant.store == "zip" for variant in run.settings.variants.values())
        return records * (copies * _SERIAL_RECORD_S + (size / _BYTES_PER_S if zips else 0))
    share = copies / run.convert.parts
    passes = {"recode": 1, "verify_part": 3 * share}.get(step, share)
    if step == "convert" and _has_plugins(run):
        passes += 3  # one job writes all of a plugin's copy, and reads it back
    return passes * records * (_RECORD_S + size / _BYTES_PER_S)


def _minutes(run: Run, step: str) -> float:
    return min(_LEAST_MINUTES + _seconds(run, step) / 60, _MOST_MINUTES)


def _megabytes(run: Run) -> float:
    if not run.scan.is_listed:
        return 2 * _BASE_MB
    each = _BYTES_A_RECORD + (_INDEX_BYTES_FROM_S3 if run.bench.options.remote else 0)
    base = _BASE_MB + (_PLUGIN_MB if _has_plugins(run) else 0)
    # Up to 64 records are in flight, and a record is copied a few times as it is written.
    return base + (run.scan.summary.files * each + 128 * run.scan.record_bytes) / 1e6


def _doubling_on_retry(amount: Callable[[], float]) -> Callable[..., int]:
    def on_attempt(wildcards: Any, attempt: int) -> int:
        return math.ceil(amount()) * 2 ** (attempt - 1)

    return on_attempt


def _machine(run: Run, share: int) -> Callable[[Any], int]:
    """Snakemake asks only for a job that will run. A module has no other way to learn of that."""

    def after_beginning(wildcards: Any) -> int:
        run.begin()
        return share

    return after_beginning


def of(run: Run, step: str) -> dict[str, Any]:
    if step == "dataset":
        return {"machine": _machine(run, 1)}
    if not run.cluster:
        # `--cores 8` on two cores would start eight jobs; this holds it to two.
        alone = step in (*TIMED, "list_source", "scan", "recode")
        return {"machine": _machine(run, MACHINE if alone else max(1, MACHINE // run.cores))}

    minutes = _doubling_on_retry(lambda: _minutes(run, step))
    wanted: dict[str, Any] = {"runtime": minutes}
    wanted["machine"] = _machine(run, MACHINE if step in TIMED else 1)
    if step == "try_transform":  # it imports torch
        return wanted | {"mem_mb": _doubling_on_retry(lambda: _BASE_MB + _PLUGIN_MB)}
    # What a reader holds in memory is not known before it has run.
    runs_a_reader = step == "list_source" and not run.scan.is_plain_folder
    if step not in (*TIMED, "recode") and not runs_a_reader:
        return wanted | {"mem_mb": _doubling_on_retry(lambda: _megabytes(run))}
    # The whole node. With no memory named, SBATCH_MEM_PER_NODE=0 gives it all, which the page cache
    # needs. With an `mpi` resource, even an empty one, the plugin does not confine us to one task.
    wanted |= {"slurm_extra": "--exclusive", "mem_mb": 0, "mpi": ""}
    if step in TIMED and step not in ("profile", "write") and (nodes := run.settings.nodes) > 1:
        wanted |= {"mpi": "srun", "nodes": nodes, "tasks": nodes}
    if step in TIMED and step != "write" and run.bench.options.device != CPU:
        # `gres` counts for each node. The plugin would take `tasks` for those of each GPU.
        ranks = 1 if step == "profile" else max(run.bench.options.world_size) // run.settings.nodes
        wanted |= {"gres": f"gpu:{ranks}", "tasks_per_gpu": 0}
    return wanted
