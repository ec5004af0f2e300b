"""Compiles a kernel. The install runs this file too, so it imports nothing of the package."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

SOURCES = Path(__file__).parent
BUILT = SOURCES / "built"
# No fused multiply-add, so that every compiler and processor gives the same pixels.
_EXACT = ("-ffp-contract=off",)
_VECTORISED = ("-O3", "-fno-trapping-math")  # or GCC leaves loops that choose between floats
_FLAGS = ("-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", *_VECTORISED, *_EXACT)


def names() -> list[str]:
    return sorted(path.stem for path in SOURCES.glob("*.c"))


def file_name(name: str) -> str:
    """It changes with the source, so that an old build is never loaded."""
    digest = hashlib.sha256(repr(_FLAGS).encode())
    for path in (SOURCES / f"{name}.c", *sorted(SOURCES.glob("*.h"))):
        digest.update(path.read_bytes())
    return f"{name}-{sys.platform}-{platform.machine()}-{digest.hexdigest()[:16]}.so"


def compilers() -> list[list[str]]:
    found = [shlex.split(os.environ.get("CC", "")), ["cc"], ["gcc"], ["clang"]]
    found = [command for command in found if command and shutil.which(command[0])]
    with suppress(ImportError):
        import_module("ziglang")  # a compiler that pip installs
        found.append([sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline", "-s"])
    return found


def build(name: str, folder: Path) -> Path:
    """Raises OSError where it cannot. Many processes may do this at once."""
    target, problem = folder / file_name(name), "there is no C compiler"
    for compiler in compilers():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            made = Path(scratch, target.name)
            command = [*compiler, *_FLAGS, "-o", str(made), str(SOURCES / f"{name}.c"), "-lm"]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if not result.returncode:
                return made.replace(target)
        lines = result.stderr.splitlines() or [f"status {result.returncode}"]
        problem = f"{compiler[0]} failed: {next((s for s in lines if 'error' in s), lines[0])}"
    raise OSError(f"the kernels cannot be built: {problem}. For a compiler: pip install ziglang")


def build_all() -> list[Path]:
    """For the install. What is there from another version is removed."""
    wanted = {name: BUILT / file_name(name) for name in names()}
    for old in {*BUILT.glob(f"*-{sys.platform}-{platform.machine()}-*.so")} - {*wanted.values()}:
        old.unlink(missing_ok=True)
    return [path if path.exists() else build(name, BUILT) for name, path in wanted.items()]


if __name__ == "__main__":
    try:
        build_all()
    except OSError as error:
        sys.exit(f"feedrate: {error}")
