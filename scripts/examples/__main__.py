"""Usage: scripts/make-examples [NAME...]. Writes example-data/ in the working directory."""

import shutil
import sys
from importlib import import_module
from pathlib import Path

NAMES = sorted(path.stem for path in (Path(__file__).parents[2] / "config/examples").glob("*.yaml"))


def main(names: list[str]) -> int:
    if not {*names} <= {*NAMES}:
        print(f"{__doc__} The names are {', '.join(NAMES)}.", file=sys.stderr)
        return 2
    for name in names or NAMES:
        if not (folder := Path("example-data", name)).exists():
            begun = folder.with_name(f".{name}.partial")
            shutil.rmtree(begun, ignore_errors=True)
            import_module(f"examples.{name}").make(begun)
            begun.rename(folder)
        print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
