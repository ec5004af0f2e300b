"""The machine that we run on: the cores and memory we may use, and what to record about it."""

import math
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from itertools import chain, groupby
from pathlib import Path

import feedrate

_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_FILES = (("", "memory.max", "anon"), ("memory", "memory.limit_in_bytes", "total_rss"))
_PACKAGES = (
    "torch nvidia-dali-cuda120 nvidia-dali-cuda130 webdataset wids tfrecord zarr tiledb pillow "
    "torchvision simplejpeg numpy"
).split()
_NAME_THE_GPU = """
import ctypes
driver, first, name = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(256)
if not (driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(first), 0)):
    driver.cuDeviceGetName(name, len(name), first)
print(name.value.decode())
"""


def _cgroups(controller: str) -> list[Path]:
    """Our cgroup and each one above it. v2 has no controller."""
    folders = {_CGROUPS / controller}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                folders |= {_CGROUPS / controller / folder for folder in (own, *own.parents)}
    return sorted(folders)


def _cgroup_values(controller: str, name: str) -> list[list[str]]:
    """The words of a control file in each of those."""
    values = []
    for folder in _cgroups(controller):
        with suppress(OSError):
            values.append((folder / name).read_text().split())
    return values


def cores() -> int:
    """The cores this process can really use, whatever `--cores` says."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    version_1 = zip(
        _cgroup_values("cpu", "cpu.cfs_quota_us"),
        _cgroup_values("cpu", "cpu.cfs_period_us"),
        strict=False,
    )
    quotas = _cgroup_values("", "cpu.max") + [quota + period for quota, period in version_1]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min([count or 1, *limits])


def _siblings(cpu: int) -> tuple[int, int]:
    """Its socket, and the first CPU of its core. Without /sys, each CPU counts as a core."""
    folder = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology")
    with suppress(OSError, ValueError):
        first = re.split("[,-]", (folder / "thread_siblings_list").read_text())[0]
        return int((folder / "physical_package_id").read_text()), int(first)
    return 0, cpu


def cpus_by_core() -> list[list[int]]:
    """The CPUs that this process may use, grouped by physical core, one socket after another."""
    cpus = sorted(sorted(os.sched_getaffinity(0)), key=_siblings)
    return [[*threads] for _, threads in groupby(cpus, _siblings)]


def pin(count: int, first: int = 0) -> None:
    """Holds this process to `count` of its CPUs, on as few cores as possible.

    A core's hyperthreads are usually numbered N and N + half, so ranges of CPU numbers would put
    two ranks on every core. Only Linux can pin.
    """
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [*chain.from_iterable(cpus_by_core())][first : first + count])


def memory() -> int:
    """The bytes of memory this process can have, page cache included."""
    limits = [words for *control, _ in _MEMORY_FILES for words in _cgroup_values(*control)]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([physical, *(int(limit) for (limit,) in limits if limit.isdigit())])


def cache_memory() -> int:
    """The bytes that the page cache can have now: all that no process holds."""
    import psutil

    rooms = [memory(), psutil.virtual_memory().available]
    for controller, limit, held in _MEMORY_FILES:
        for folder in _cgroups(controller):
            with suppress(OSError, ValueError, KeyError):  # as where there is no limit
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                rooms.append(int((folder / limit).read_text()) - int(used[held]))
    return max(1, min(rooms))


def processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def gpu() -> str:
    """The first one's name, or "". Another process asks, as CUDA does not survive a fork."""
    command = [sys.executable, "-I", "-c", _NAME_THE_GPU]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def versions() -> dict[str, str]:
    found = {"feedrate": feedrate.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
