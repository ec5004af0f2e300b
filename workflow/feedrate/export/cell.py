"""The cell that is exported, and the call that makes its loader for a split."""

from dataclasses import dataclass, replace
from typing import Any

from feedrate.adapters import CPU, OURS, TORCH, plugin_of
from feedrate.adapters.access import SHUFFLED, request_size
from feedrate.adapters.loading import load_spec_adapter
from feedrate.adapters.spec import base_spec
from feedrate.bench.cells import measured_split
from feedrate.dataset.manifest import Manifest
from feedrate.errors import Unsupported
from feedrate.export.literals import Call, Code
from feedrate.plugins.registry import Plugin
from feedrate.records.windows import ReadOptions

_RANKS = {name: Code(name) for name in ("rank", "world_size", "last_batch")}


@dataclass(frozen=True)
class ExportedCell:
    row: dict[str, Any]  # of the summary
    manifest: Manifest
    seed: int
    view: dict[str, Any]  # the `ReadOptions` that the user has set
    function: str | None = None  # the config's train_function
    eval_function: str | None = None

    @property
    def plugin(self) -> Plugin | None:
        return plugin_of(self.manifest.format, self.row["loader"])

    @property
    def on_demand(self) -> bool:
        return request_size(self.row["access"]) is not None

    @property
    def uses_our_loader(self) -> bool:
        return not self.plugin and (self.row["loader"] == OURS or self.on_demand)

    @property
    def on_gpu(self) -> bool:
        return self.row["device"] != CPU

    @property
    def functions(self) -> tuple[str | None, str | None]:
        """The user's, for the training split and for the others."""
        if (workload := self.row["workload"]) == "raw":
            return None, None
        return self.function if workload == "train" else self.eval_function, self.eval_function

    @property
    def constants(self) -> dict[str, Any]:
        """What the user may want to change."""
        # A single request has no settings that would suit an epoch.
        settings = {} if self.on_demand else self.row["settings"]
        if self.uses_our_loader and settings.get("cache"):  # the trial had a temporary folder
            settings = settings | {"cache": "~/.cache/feedrate/s3"}
        found = {"CELL": self.row["cell"], "PATH": str(self.manifest.folder)}
        found |= {"SPLIT": measured_split(self.manifest.splits)}
        found |= {"BATCH_SIZE": self.row["batch_size"], "SEED": self.seed, "SETTINGS": settings}
        training, other = self.functions
        found |= {"FUNCTION": training} if training else {}
        return found | ({"EVAL_FUNCTION": other} if training or other else {})

    def loader_call(self, training: bool) -> Call:
        from feedrate.export.runtime import required_eval_function  # it imports torch

        workload = self.row["workload"] if training or self.row["workload"] == "raw" else "eval"
        function: Any = None
        if training and self.functions[0]:
            function = Code("FUNCTION")
        elif not training and any(self.functions):
            function = Call(required_eval_function, (Code("EVAL_FUNCTION"),), {})
        given = {
            "split": Code("SPLIT" if training else "split"),
            "batch_size": Code("BATCH_SIZE"),
            "seed": Code("SEED"),
            "shuffle": training and self.row["access"] == SHUFFLED,
        }
        if self.plugin:
            return self._plugin_call(given, workload, function)
        if self.uses_our_loader:
            return self._our_call(given, workload, function)
        return self._spec_call(given, workload, function)

    def _options(self, workload: str, function: Any) -> dict[str, Any]:
        from feedrate.workloads.recipes import loader_arguments

        options = ReadOptions(**self.view)
        return loader_arguments(self.manifest.schema, options, workload, bool(function))

    def _device(self) -> dict[str, Any]:
        from feedrate.loader.gpu import find_gpu  # it imports torch

        return {"device": Call(find_gpu, (), {})} if self.on_gpu else {}

    def _plugin_call(self, given: dict[str, Any], workload: str, function: Any) -> Call:
        given |= {"workload": workload, "settings": Code("SETTINGS")}
        given |= {"function": function} if function else {}
        given |= {"view": view} if (view := self._options(workload, function)) else {}
        arguments = (Code("PATH"), self.row["loader"])
        return Call(Code("feedrate.plugin_loader"), arguments, given | _RANKS)

    def _our_call(self, given: dict[str, Any], workload: str, function: Any) -> Call:
        given |= {"workload": function or workload, **self._options(workload, function)}
        given |= {**self._device(), **_RANKS, "**": Code("SETTINGS")}
        return Call(Code("feedrate.Loader"), (Code("PATH"),), given)

    def _spec_call(self, given: dict[str, Any], workload: str, function: Any) -> Call:
        if function and self.row["loader"] != TORCH:
            raise Unsupported("DALI cannot run your eval_function. Use feedrate.Loader for this.")
        adapter = load_spec_adapter(self.row["loader"])
        spec = base_spec(
            self.manifest,
            ReadOptions(**self.view),
            workload,
            "the user's" if function else "",
            self.row["settings"],
            **given | {"split": self.constants["SPLIT"]},
        )
        spec = adapter.complete(self.manifest, spec)
        given |= {"path": Code("PATH"), "settings": Code("SETTINGS"), **self._device()}
        given["workload"] = replace(spec.workload, function=function)
        # Where shared memory was short, the trial has said so, and sent its batches through pipes.
        given["shared_memory"] = "/dev/shm" not in (self.row["reason"] or "")
        return Call(adapter.loader, (replace(spec, **given), *_RANKS.values()), {})
