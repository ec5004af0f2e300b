"""The install builds the C kernels. Without a compiler, it fetches one from PyPI."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BUILD = runpy.run_path(str(Path(__file__).parents[1] / "workflow/feedrate/native/build.py"))


class Kernels(BuildHookInterface):
    def dependencies(self) -> list[str]:
        try:
            _BUILD["build_all"]()
        except OSError:  # there is none, or it is too old, or it lacks the C library's headers
            return ["ziglang>=0.14,<0.18"]
        return []

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = _BUILD["build_all"]()
        if version != "editable":
            build_data["force_include"] |= {
                str(path): f"feedrate/native/built/{path.name}" for path in built
            }
            build_data |= {"pure_python": False, "infer_tag": True}
