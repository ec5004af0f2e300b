"""A loader's saved state, from which it resumes with the batches of an unbroken run."""

from abc import abstractmethod
from dataclasses import asdict, replace
from typing import Any

from feedrate.errors import quoted
from feedrate.loader.epochs import Epochs, SamplerEpochs
from feedrate.loader.order import Position, Stretch


class Resumable(Epochs):
    _folder: object  # of the dataset, for messages

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """All that the order depends on, but the number of ranks and the batch size."""

    def state_dict(self) -> dict[str, Any]:
        """It is the same on every rank, so one rank's serves all."""
        at = self._saved.position
        world_size, batch_size = at.saved_with or (self._share().world_size, self.batch_size)
        return {
            "epoch": at.epoch,
            "restarts": at.restarts,
            "batches": at.batches,
            **self._identity(),
            "batch_size": batch_size,
            "world_size": world_size,
            "sampler": asdict(self._sampler_epochs),
            **({"earlier": [[*stretch] for stretch in at.earlier]} if at.earlier else {}),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass goes on after the last batch that was delivered."""
        for key, value in self._identity().items():
            self._refuse_if_other(key, state.get(key), value)
        at = Position(
            epoch=int(state["epoch"]),
            restarts=state["restarts"],
            batches=int(state["batches"]),
            earlier=tuple(Stretch(*stretch) for stretch in state.get("earlier", ())),
            saved_with=(int(state["world_size"]), int(state["batch_size"])),
        )
        if self._share().world_size > 1 or self._stated_ranks[1]:  # or the group may yet come
            self._resumed(at)
        elif not self._can_reorder_share:
            self._refuse_if_other("batch_size", state["batch_size"], self.batch_size)
        self._sampler_epochs = SamplerEpochs(**state["sampler"])
        self._move_to(at)

    def _resumed(self, at: Position) -> Position:
        now = (self._share().world_size, self.batch_size)
        if at.saved_with in (None, now) or not at.batches:
            return replace(at, saved_with=None)
        assert at.saved_with
        if not self._can_reorder_share:
            for key, saved, value in zip(
                ("world_size", "batch_size"), at.saved_with, now, strict=True
            ):
                self._refuse_if_other(key, saved, value)
        stretch = Stretch(*at.saved_with, at.batches, at.restarts, at.partial)
        return Position(at.epoch, earlier=(*at.earlier, stretch))

    def _refuse_if_other(self, key: str, saved: Any, value: Any) -> None:
        """The order would differ, and samples be lost or repeated."""
        if saved == value:
            return
        if key == "dataset":
            other = quoted(self._folder)
            raise ValueError(f"the state was saved with another dataset than {other}")
        if key in ("indices", "weights"):
            raise ValueError(f"the state was saved with other {key}")
        raise ValueError(f"the state was saved with {key}={saved!r}, not {value!r}")
