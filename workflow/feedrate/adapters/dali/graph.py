"""The base of the workloads in DALI's operators."""

from typing import Any

from torch.utils.dlpack import from_dlpack

from feedrate.adapters.split import Split
from feedrate.loader.batch import Batch
from feedrate.workloads.assembly import Assembly
from feedrate.workloads.sample_rng import SampleRng
from feedrate.workloads.spec import Input

Nodes = dict[Any, Any]  # a pipeline's stored bytes by input, and under None what `draw` gave


class Graph:
    """It decodes nothing. A subclass decodes the inputs that have a role."""

    draws = False  # whether it takes its random choices from `draw`, and not from DALI
    has_conditions = False  # whether DALI must turn its `if`s into its own

    def __init__(self, split: Split, source: Any, on_gpu: bool) -> None:
        self.spec, self.workload = split.spec, split.spec.workload
        self.source, self.on_gpu = source, on_gpu
        self.reads: tuple[Input, ...] = ()  # those whose stored bytes `finish` needs

    def draw(self, rng: SampleRng, count: int) -> Any:
        """A row of numbers for each of DALI's samples."""
        raise NotImplementedError

    def outputs(self, nodes: Nodes) -> list[Any]:
        return []

    def blanks(self) -> list[Any]:
        """In place of the outputs, for a sample that lacks the field."""
        return []

    def finish(
        self, outputs: list[Any], count: int, columns: dict[str, Any], rng: SampleRng, out: Assembly
    ) -> tuple[Batch, list[Any]]:
        """Its tensors, and for the check what was chosen for each sample."""
        return {}, [None] * count

    def placed(self, node: Any) -> Any:
        return node.gpu() if self.on_gpu else node

    def decoder_options(self) -> dict[str, Any]:
        if not self.on_gpu:
            return {"device": "cpu"}
        tuned = {
            name: self.spec.settings[name] for name in ("hw_decoder_load", "jpeg_fancy_upsampling")
        }
        # `affine` would move its threads out of a rank's share of the cores.
        return {"device": "mixed", "affine": False, **tuned}


def tensor_rows(tensors: Any, count: int, optional: bool) -> Any:
    if not optional:
        return from_dlpack(tensors.as_tensor())[:count]
    shapes = tensors.shape()
    return [from_dlpack(tensors[n]).clone() if shapes[n][0] else None for n in range(count)]
