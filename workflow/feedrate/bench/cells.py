"""A cell is one way to read one copy of the data. A preset says how long to spend on each."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from feedrate.adapters import CPU, YOURS
from feedrate.adapters.access import SHUFFLED
from feedrate.formats import format_names, spec_of
from feedrate.formats.variants import DEFAULT, LOSSLESS, ORIGINAL

if TYPE_CHECKING:
    from feedrate.formats.spec import FormatSpec

FAULTS = ("wrong", "failed", "timeout")  # these fail the run; "unsupported" does not
COLD, WARM, UNKNOWN = "cold", "warm", "unknown"

_BYTES_A_CORE = 1e9

CopyKey = tuple[str, str, str]  # storage, format and variant
Row = dict[str, Any]  # a cell, a trial or a copy, by column


@dataclass(frozen=True)
class Preset:
    least_rounds: int  # for every cell
    rounds: int  # for a cell that may still win
    default_rounds: int  # for the libraries' defaults
    final_rounds: int
    most_final_rounds: int  # for finalists whose difference is still open
    window_s: float  # the least that a warm trial measures
    tuning_s: float  # spent on a cell's settings
    ceiling_s: float = 0.25  # spent on each ceiling
    paced_s: float = 4  # the most that a paced consumer runs
    tunes_all: bool = True  # also tries the changes that can alter no answer

    @property
    def most_projected_rounds(self) -> int:
        """On a source that exceeds memory, for a cell whose rounds differ much."""
        return 3 * self.rounds if self.rounds > 1 else 1

    def least_rounds_of(self, cache: str) -> int:
        """A device's speed varies more than the processor's, so it gets one more."""
        return self.least_rounds + (cache != WARM and self.rounds > 1)


PRESETS = {
    "quick": Preset(1, 1, 0, 3, 6, window_s=0.15, tuning_s=0),
    "standard": Preset(1, 3, 1, 3, 20, 0.25, 2, ceiling_s=0.6, paced_s=10, tunes_all=False),
    "thorough": Preset(5, 9, 3, 9, 25, window_s=5.0, tuning_s=120, ceiling_s=5, paced_s=60),
}


def measured_split(splits: dict[str, int]) -> str:
    return "train" if "train" in splits else max(splits, key=splits.__getitem__)


def enough_samples(cores: int, batch_size: int, sample_bytes: float = 0) -> int:
    """Past this size, more data would only make the benchmark longer."""
    return cores * max(min(4096, int(_BYTES_A_CORE / max(sample_bytes, 1))), 32 * batch_size)


def enough_windows(cores: int, batch_size: int, tile_bytes: float) -> int:
    """As `enough_samples`, given the bytes of the whole tiles that a window touches."""
    return cores * max(min(8192, int(_BYTES_A_CORE / 2 / tile_bytes)), 4 * batch_size)


def copy_key(row: Row) -> CopyKey:
    return row["storage"], row["format"], row["variant"]


@dataclass(frozen=True, kw_only=True)
class Cell:
    storage: str
    format: str
    variant: str = DEFAULT
    loader: str
    workload: str
    access: str = SHUFFLED
    cache: str = WARM
    batch_size: int
    world_size: int = 1
    device: str = CPU
    tuned: bool
    images: str = ORIGINAL  # as the variant stores them
    sweep: str = ""  # the one setting that it varies, such as "workers=4"
    nodes: int = 1

    @property
    def copy(self) -> CopyKey:
        return self.storage, self.format, self.variant

    @property
    def lossy(self) -> bool:
        return self.images not in LOSSLESS

    @property
    def work(self) -> str:
        """What is asked of the loader."""
        parts = (self.workload, self.access, self.cache, f"b{self.batch_size}")
        tuning = "tuned" if self.tuned else "untuned"
        rest = (f"w{self.world_size}", self.device, tuning, self.sweep)
        return ".".join(filter(None, (*parts, *rest)))

    @property
    def ranking(self) -> str:
        """Cells with the same ranking did equal work, and delivered the same."""
        same = self.images == ORIGINAL or (self.workload != "raw" and not self.lossy)
        return f"{self.storage}.{self.work}" + ("" if same else f".{self.images}")

    @property
    def id(self) -> str:
        return ".".join((*self.copy, self.loader, self.work))

    def columns(self) -> dict[str, Any]:
        return {"cell": self.id, **asdict(self)}

    @classmethod
    def from_columns(cls, row: Row) -> "Cell":
        values = {name: row.get(name) for name in cls.__dataclass_fields__}
        return cls(**{name: value for name, value in values.items() if value not in (None, "")})


def is_yours(row: Row) -> bool:
    """The user's own loader. It reads their data, whichever copy it was timed beside."""
    return row.get("loader") == YOURS


def copy_name(row: Row) -> str:
    if is_yours(row):
        return "source"
    return row["format"] + ("" if row["variant"] == DEFAULT else f"-{row['variant']}")


def ranks_text(row: Row) -> str:
    ranks = f"{row['world_size']} ranks"
    return f"{ranks} on {row['nodes']} nodes" if (row["nodes"] or 1) > 1 else ranks


def describe(row: Row) -> str:
    """A cell in a few words, for a line of progress or of failure."""
    remarks = (
        row["access"] != SHUFFLED and row["access"],
        (row["workload"] == "raw" or row["cache"] != WARM) and row["cache"],
        row["device"] != CPU and row["device"],
        row["sweep"],
        row["world_size"] > 1 and ranks_text(row),
    )
    return ", ".join(
        filter(None, (f"{copy_name(row)} + {row['loader']}", row["workload"], *remarks))
    )


def _spec(row: Row) -> "FormatSpec | None":
    """Stored results may name a plugin that is no longer installed."""
    return spec_of(row["format"]) if row["format"] in format_names() and not is_yours(row) else None


def is_baseline(row: Row) -> bool:
    spec = _spec(row)
    return bool(spec and spec.baseline) and row["variant"] == DEFAULT


def is_loose_files(row: Row) -> bool:
    spec = _spec(row)
    return bool(spec and spec.file_per_payload)


def is_users_shards(row: Row) -> bool:
    spec = _spec(row)
    return bool(spec and spec.users_shards)


def takes_shard_size(row: Row) -> bool:
    spec = _spec(row)
    return bool(spec and spec.takes_variants and not spec.file_per_payload and not spec.plugin)
