"""What the torch and DALI loaders share: ranks, epochs and saved states, over their own engines."""

import os
from abc import abstractmethod
from collections.abc import Generator, Iterator
from typing import Any, Protocol

from feedrate.adapters.spec import Spec
from feedrate.adapters.split import Split, split_of
from feedrate.errors import unknown
from feedrate.loader.batch import Batch
from feedrate.loader.order import Position, Share
from feedrate.loader.state import Resumable

LAST_BATCHES = ("even", "partial", "drop")
_ORDER_SETTINGS = ("workers", "shuffle_buffer", "library")  # those that the order depends on


class Engine(Protocol):
    """A DataLoader or a DALI pipeline for one rank. It serves one pass at a time."""

    def batches(self, epoch: int, skipped: int) -> Iterator[Batch]: ...


class SpecLoader(Resumable):
    """Over all ranks, each sample comes once an epoch. Every rank takes `len(loader)` steps."""

    _can_reorder_share = False

    def __init__(
        self,
        spec: Spec,
        rank: int | None = None,
        world_size: int | None = None,
        last_batch: str = "even",
    ) -> None:
        if last_batch not in LAST_BATCHES:
            raise ValueError(unknown("last_batch", last_batch, LAST_BATCHES))
        self.spec, self.dataset, self._folder = spec, split_of(spec), spec.path
        super().__init__(len(self.dataset), spec.batch_size, rank, world_size, last_batch)
        self._idle: dict[int, tuple[Share, Engine]] = {}  # by process, as workers stay behind

    @abstractmethod
    def _engine(self, share: Share) -> Engine: ...

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_idle": {}}

    def close(self) -> None:
        """Ends the workers. The next pass starts new ones."""
        self._idle.pop(os.getpid(), None)

    def _identity(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "dataset": self.dataset.manifest["id"],
            "split": self.dataset.name,
            "frames": spec.workload.frames,
            **({"windows": repr(spec.windows)} if spec.windows else {}),
            "shuffle": spec.shuffle,
            "seed": spec.seed,
            "last_batch": self._last_batch,
            "settings": {name: spec.settings.get(name) for name in _ORDER_SETTINGS},
        }

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"steps": len(self)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Between two epochs, the settings and the ranks may change."""
        if not 0 < state["batches"] < state["steps"]:
            state = state | self._identity() | {"dataset": state["dataset"]}
            state |= {"world_size": self._share().world_size, "batch_size": self.batch_size}
            state["batches"] = len(self) if state["batches"] else 0
        super().load_state_dict(state)

    def _batches(self, share: Share, start: Position) -> Generator[Batch, None, None]:
        if start.batches >= share.steps:
            return
        process, done = os.getpid(), start.batches
        known, engine = self._idle.pop(process, (None, None))  # a nested pass gets its own
        engine, batches, split = engine if known == share else None, None, self.dataset
        try:
            while done < share.steps:
                try:
                    engine = engine or self._engine(share)
                    batches = batches or engine.batches(start.epoch, done)
                    held = [next(batches)]
                except Exception:
                    if split.version.refresh(now=True) is split.moved:
                        raise
                if split.version.refresh() is not split.moved:  # so it may have read other bytes
                    engine, batches, split = None, None, self._follow_update(split)
                    continue
                if (done := done + 1) == share.steps:
                    self._keep(process, share, engine, split)  # now, as a loop may ask for no more
                yield held.pop()
        except GeneratorExit:
            if done < share.steps:
                self._keep(process, share, engine, split)
            raise

    def _keep(self, process: int, share: Share, engine: Any, split: Split) -> None:
        if split is self.dataset:
            self._idle[process] = share, engine

    def _follow_update(self, outdated: Split) -> Split:
        """The same version of the dataset, at the places to which an update has moved it."""
        if self.dataset is outdated:
            self.close()
            self.dataset = split_of(self.spec, outdated.manifest)
        return self.dataset
