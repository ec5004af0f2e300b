"""A split of tiled arrays, as the torch and DALI loaders see it. Its samples are windows."""

from typing import Any

from feedrate.adapters.spec import Spec
from feedrate.adapters.split import Numbers, Split
from feedrate.records.tiling import tiling_from_json
from feedrate.records.window_grid import WindowGrid


class WindowSplit(Split):
    """A window's number stands for its record."""

    def __init__(self, spec: Spec, manifest: dict[str, Any] | None = None) -> None:
        super().__init__(spec, manifest)
        tiling = tiling_from_json(self.manifest["tiling"])
        self.grid = WindowGrid(tiling, self.name, **spec.windows or {})

    def __len__(self) -> int:
        return self.grid.count

    def first_records(self, samples: Numbers) -> Numbers:
        return samples

    @property
    def read_fraction(self) -> float:
        return self.grid.count / self.grid.total

    @property
    def table(self) -> None:
        """Batches need none of its columns."""

    def name_of(self, record: int) -> str:
        return self.grid.name_of(record)

    def about(self, index: Numbers) -> list[dict[str, Any]]:
        return [{"name": self.name_of(number)} for number in index.tolist()]
