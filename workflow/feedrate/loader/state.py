"""A loader's saved state, from which it resumes with the batches of an unbroken run."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Any

from feedrate.errors import quoted
from feedrate.loader.epochs import Epochs, SamplerEpochs
from feedrate.loader.order import Position, Share


class Resumable(Epochs):
    _folder: object  # of the dataset, for messages
    _restored_world_size: int | None = None  # until a pass has found the same

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """All that the order depends on, but the number of ranks."""

    def state_dict(self) -> dict[str, Any]:
        """It is the same on every rank, so one rank's serves all."""
        at = self._saved.position
        return {
            "epoch": at.epoch,
            "restarts": at.restarts,
            "batches": at.batches,
            **self._identity(),
            "world_size": self._restored_world_size or self._share().world_size,
            "sampler": asdict(self._sampler_epochs),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass goes on after the last batch that was delivered."""
        for key, value in self._identity().items():
            self._refuse_if_other(key, state.get(key), value)
        world_size = self._share().world_size
        if world_size > 1 or self._stated_ranks[1]:  # or else the process group may yet come
            self._refuse_if_other("world_size", state["world_size"], world_size)
        self._restored_world_size = state["world_size"]
        self._sampler_epochs = SamplerEpochs(**state["sampler"])
        self._move_to(Position(int(state["epoch"]), state["restarts"], int(state["batches"])))

    def _check_restored_ranks(self, share: Share) -> None:
        if self._restored_world_size:
            self._refuse_if_other("world_size", self._restored_world_size, share.world_size)
            self._restored_world_size = None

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
