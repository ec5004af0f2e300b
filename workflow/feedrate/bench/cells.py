"""A cell is one way to read one copy of the data. A preset says how long to spend on each."""

from dataclasses import asdict, dataclass
from typing import Any

FAULTS = ("wrong", "failed", "timeout")  # these fail the run; "unsupported" does not


@dataclass(frozen=True)
class Preset:
    rounds: int
    window_s: float  # the least that a trial measures
    tuning_s: float  # spent on a cell's settings
    final_rounds: int


PRESETS = {
    "quick": Preset(rounds=1, window_s=0.5, tuning_s=0, final_rounds=0),
    "standard": Preset(rounds=3, window_s=0.5, tuning_s=8, final_rounds=5),
    "thorough": Preset(rounds=7, window_s=5.0, tuning_s=120, final_rounds=11),
}


def measured_split(splits: dict[str, int]) -> str:
    return "train" if "train" in splits else max(splits, key=splits.__getitem__)


@dataclass(frozen=True, kw_only=True)
class Cell:
    storage: str
    format: str
    variant: str = "default"
    loader: str
    workload: str
    access: str = "shuffled"
    cache: str = "warm"
    batch_size: int
    world_size: int = 1
    device: str = "cpu"
    tuned: bool

    @property
    def ranking(self) -> str:
        """Cells with the same ranking did equal work."""
        work = f"{self.workload}.{self.access}.{self.cache}.b{self.batch_size}"
        return f"{self.storage}.{work}.w{self.world_size}.{self.device}.{self._tuning}"

    @property
    def id(self) -> str:
        storage, _, work = self.ranking.partition(".")
        return f"{storage}.{self.format}.{self.variant}.{self.loader}.{work}"

    @property
    def _tuning(self) -> str:
        return "tuned" if self.tuned else "untuned"

    def columns(self) -> dict[str, Any]:
        return {"cell": self.id, **asdict(self)}

    @classmethod
    def from_columns(cls, row: dict[str, Any]) -> "Cell":
        return cls(**{name: row[name] for name in cls.__dataclass_fields__})
