"""What the diagnosis measured and what follows from it, as the verdict and the page take it."""

from dataclasses import dataclass, field

BAR = 0.9  # MLPerf Storage's least utilisation of an accelerator

# What can hold a cell back. The summary has a column `<name>_per_s` for each.
LIMITS = {
    "bandwidth": "the storage's bandwidth",
    "requests": "the storage's requests a second",
    "reading": "reading the format",
    "decoding": "decoding and augmenting",
    "handover": "handing batches over",
}
OF_STORAGE = ("bandwidth", "requests")
OVERHEAD = "overhead"  # the bottleneck of a cell that is far below all its limits
BOTTLENECKS = LIMITS | {OVERHEAD: "the loader's own work for each sample"}
NO_GPU_CEILINGS = (
    "Where the GPU does part of a loader's work, decoding and handing over cannot be timed apart, "
    "so they have no ceilings."
)
NO_PLUGIN_CEILINGS = (
    "A peer's decoding and handing over cannot be timed apart, so they have no ceilings."
)


@dataclass(frozen=True)
class Answer:
    question: str  # such as "Will converting help?"
    short: str  # a few words, such as "No."
    detail: str  # one to three sentences with the figures
    advises: bool = False  # a change that only a trial has shown to help


@dataclass(frozen=True)
class Ceiling:
    title: str  # such as "Bandwidth of local, cold"
    value: str  # with its unit
    how: str  # the trial, in a sentence


@dataclass(frozen=True)
class Change:
    """One thing that was changed in the recommended cell, and timed in turns with it."""

    kind: str  # "images", "shards", "format", "cache" or "batch"
    words: str  # such as "storing images as JPEG at 256 px"
    gain: float
    gain_ci_low: float | None
    gain_ci_high: float | None
    samples_per_s: float
    config: str  # the setting that ranks it, as typed after --config
    helps: bool  # the gain is beyond the noise, and worth having
    lossy: bool = False


@dataclass(frozen=True)
class Paced:
    """A cell under a consumer that takes batches at `target_rate`."""

    cell: str
    utilisation: float
    stalls: int  # steps that waited for their batch
    steps: int
    longest_stall_s: float
    cores_used: float  # by the loader, if it is to reach the target
    waits_ms: list[float]


@dataclass(frozen=True)
class Findings:
    """Any part may be empty: with `diagnose=false`, or where its trial failed."""

    ceilings: list[Ceiling] = field(default_factory=list)
    # By cell: the cores that it was held to, its workers or threads, and its rate.
    scaling: dict[str, list[tuple[int, int, float]]] = field(default_factory=dict)
    changes: list[Change] = field(default_factory=list)
    paced: list[Paced] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what could not be measured, and why
