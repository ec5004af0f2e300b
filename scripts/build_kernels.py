"""The install builds the C kernels. Where there is no compiler, it fetches one from PyPI for that."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_BUILD = runpy.run_path(str(Path(__file__).parents[1] / "workflow/feedrate/native/build.py"))


class Kernels(BuildHookInterface):
    def dependencies(self) -> list[str]:
        return [] if _BUILD["can_build"]() else ["ziglang>=0.14,<0.18"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        built = [_BUILD["build"](name, _BUILD["BUILT"]) for name in _BUILD["names"]()]
        if version != "editable":
            build_data["force_include"] |= {
                str(path): f"feedrate/native/built/{path.name}" for path in built
            }
            build_data |= {"pure_python": False, "infer_tag": True}
