"""Runs every GPU test, `train` and `raw` on 1 to 16 cores, and `train` to the GPU beside a
DataLoader. It needs no network, goes on after a failure, and writes one results file.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from check_gpu import steps, wheels
from check_gpu.wheels import ROOT

# The share of the time by which each phase must end. What one leaves goes to the next.
_SETUP, _TESTS, _CORES, _GPU = 0.13, 0.46, 0.63, 1.0
_LONGEST_TEST = 0.25  # so that one that hangs leaves time for the others
_SAMPLES_A_CORE, _USUAL_SAMPLES = 768, 5000  # six batches for each of a DataLoader's workers
_PREPARED = ("packages", "gpu", "kernels")
_CORES_STEP, _GPU_STEP = "`train` and `raw` by cores", "`train` to the GPU"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/check-gpu", description=__doc__)
    add = parser.add_argument
    usual = Path(os.environ.get("OUT") or ".", "check-gpu.md")
    add(
        "results", type=Path, nargs="?", default=usual, help="default: check-gpu.md, in $OUT if set"
    )
    add("--photos", type=Path, help="a folder of JPEGs. Without it, some are generated.")
    add("--minutes", type=float, default=9.4, help="the most that all steps take together")
    add(
        "--gather",
        nargs="*",
        metavar="PACKAGE",
        help=f"only download these, and what a PyTorch image lacks, into {wheels.FOLDER.name}/",
    )
    add("--python", default="3.12", help="with --gather: the version on the machine with the GPU")
    given = parser.parse_args()
    if given.photos and not given.photos.is_dir():
        parser.error(f"{given.photos} is not a folder")
    return given


def _tests() -> list[str]:
    """Each function gets a process, as a fault on the GPU spoils every later call in it."""
    files = {*(ROOT / "tests/gpu").glob("test_*.py")} - {ROOT / "tests/gpu/test_without_one.py"}
    return [
        f"{path.relative_to(ROOT)}::{name}"
        for path in sorted(files, reverse=True)  # the whole run is the longest, so it starts first
        for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)
    ]


class _Check:
    def __init__(self, given: argparse.Namespace, scratch: Path) -> None:
        self._start, self._seconds, self._scratch = time.monotonic(), 60 * given.minutes, scratch
        self._photos = str(given.photos.absolute() if given.photos else scratch / "photos")
        self._cores = min(16, len(os.sched_getaffinity(0)))
        self._scale = f"{_SAMPLES_A_CORE * self._cores / _USUAL_SAMPLES:g}"
        paths = [str(ROOT / "workflow"), os.environ["PYTHONPATH"], str(scratch / "packages")]
        self._variables = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
        self._variables |= {"PYTHONUNBUFFERED": "1", "COLUMNS": "200"}
        names = ["wheels", *_PREPARED, "data", *_tests(), _CORES_STEP, _GPU_STEP]
        given.results.parent.mkdir(parents=True, exist_ok=True)
        self.results = steps.Results(given.results, names)

    def _python(self, phase: float, *arguments: str, most: float = 1) -> steps.Result:
        left = self._start + phase * self._seconds - time.monotonic()
        command = [sys.executable, "-P", "-m", *arguments]
        return steps.run(command, self._variables, ROOT, min(left, most * self._seconds))

    def _prepare(self, phase: float, name: str, *arguments: str) -> None:
        self.results.add(name, self._python(phase, "check_gpu.prepare", name, *arguments))

    def _test(self, test: str) -> None:
        options = ["-v", "-rs", "--tb=short", "--no-header", "-p", "no:cacheprovider"]
        options.append(f"--basetemp={self._scratch / test.rpartition(':')[2][:50]}")
        result = self._python(_TESTS, "pytest", test, *options, most=_LONGEST_TEST)
        if result.status == steps.PASSED and " PASSED" not in result.output:
            result = replace(result, status=steps.SKIPPED)
        self.results.add(test, result)

    def _measure(self, phase: float, step: str, topic: str, tuning_s: int) -> None:
        where = [self._photos, str(self._scratch / "data"), topic, f"--scale={self._scale}"]
        effort = ["--rounds=3", f"--tuning={tuning_s}", "--verbose"]
        self.results.add(step, self._python(phase, "speed", *where, *effort))

    def run(self) -> None:
        packages = str(self._scratch / "packages")
        self.results.add("wheels", self._python(_SETUP, "check_gpu.wheels", packages))
        with ThreadPoolExecutor() as pool:
            [*pool.map(lambda name: self._prepare(_SETUP, name), _PREPARED)]
        with ThreadPoolExecutor(max(2, self._cores // 3)) as pool:
            where = (self._photos, str(self._scratch / "data"), self._scale)
            pool.submit(self._prepare, _TESTS, "data", *where)
            [*pool.map(self._test, _tests())]
        self._measure(_CORES, _CORES_STEP, "cores", tuning_s=0)
        self._measure(_GPU, _GPU_STEP, "gpu", tuning_s=5)


def main() -> int:
    given = _arguments()
    if given.gather is not None:
        wheels.gather(given.python, given.gather)
        return 0
    with tempfile.TemporaryDirectory(prefix="check-gpu-", ignore_cleanup_errors=True) as scratch:
        check = _Check(given, Path(scratch))
        check.run()
    print(f"Results: {given.results}")
    return 0 if check.results.good else 1


if __name__ == "__main__":
    sys.exit(main())
