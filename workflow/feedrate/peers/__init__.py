"""Other people's formats and loaders. Each is a plugin, and uses only `feedrate.plugins`."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
ENVS = _PACKAGE / "bundled" / "envs"
if not ENVS.is_dir():
    ENVS = _PACKAGE.parents[1] / "envs"
