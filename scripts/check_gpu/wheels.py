"""The packages that a PyTorch image usually lacks: gathered with a network, installed without."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / ".gpu-wheels"
# These need torch or NumPy, which are far too large to bring along.
_ALONE = (
    "braceexpand cffi deflate google-crc32c pycparser simplejpeg soundfile soxr webdataset wids"
)
_WITH_THEIR_NEEDS = "botocore hypothesis jinja2 psutil pydantic pygments pytest snakemake xxhash"
_WITHOUT_A_WHEEL = "connection-pool"  # pure Python, so one that is built here suits any machine
_PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def gather(python: str, more: Sequence[str]) -> None:
    """For x86-64 Linux with that version of Python, at the versions of the lock."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    locked = ["--constraint", str(ROOT / "envs/lock.txt")]
    build = [*_PIP, "wheel", *locked, "--no-deps", "--wheel-dir", str(FOLDER), _WITHOUT_A_WHEEL]
    subprocess.run(build, check=True)
    download = [*_PIP, "download", *locked, "--only-binary=:all:", f"--python-version={python}"]
    download += ["--dest", str(FOLDER), "--find-links", str(FOLDER)]
    # pip matches these names exactly.
    download += [
        f"--platform=manylinux{v}_x86_64" for v in ("2014", *(f"_2_{n}" for n in range(17, 29)))
    ]
    subprocess.run([*download, "--no-deps", *_ALONE.split(), *more], check=True)
    subprocess.run([*download, *_WITH_THEIR_NEEDS.split()], check=True)
    sizes = [path.stat().st_size for path in FOLDER.iterdir()]
    print(f"{len(sizes)} wheels for Python {python}, {sum(sizes) / 2**20:.0f} MiB, are in {FOLDER}")


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def install(target: Path) -> None:
    """Only those that this Python lacks."""
    present = {_plain(own.name or "") for own in metadata.distributions()}
    wheels = [
        w for w in sorted(FOLDER.glob("*.whl")) if _plain(w.name.split("-")[0]) not in present
    ]
    print(
        f"Taken from {FOLDER}: {', '.join(wheel.name for wheel in wheels) or 'nothing'}", flush=True
    )
    if wheels:
        offline = ["--no-index", "--no-deps", "--no-compile", "--target", str(target)]
        sys.exit(subprocess.run([*_PIP, "install", *offline, *map(str, wheels)]).returncode)


if __name__ == "__main__":
    install(Path(sys.argv[1]))
