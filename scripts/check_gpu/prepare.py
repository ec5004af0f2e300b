"""The steps before the benchmarks. Each runs in a process of its own, so that it may fail alone."""

import os
import platform
import sys
from importlib import import_module
from pathlib import Path

_NEEDED = (
    "torch numpy PIL pyarrow xxhash psutil simplejpeg botocore jinja2 pytest hypothesis".split()
)
# What is skipped without each of the others.
_OPTIONAL = {
    "nvidia.dali": "DALI's tests and rows",
    "torchvision": "transforms, and decoding with nvJPEG",
    "timm": "the recipe deit",
    "triton": "decoding with nvJPEG",
    "snakemake": "the test of a whole run",
    "webdataset": "the DataLoader on tar",
    "soundfile": "the test of arrays, boxes, clips and sound",
    "soxr": "sound",
    "cv2": "clips",
}


def packages() -> None:
    print(f"Python {platform.python_version()} at {sys.executable}")
    missing = []
    for name in (*_NEEDED, *_OPTIONAL):
        try:
            print(name, getattr(import_module(name), "__version__", "is there"))
        except Exception as error:  # a library that is there may fail to load, in any way
            cost = f"Skipped: {_OPTIONAL[name]}." if name in _OPTIONAL else "It is needed."
            print(f"{name} is missing ({error}). {cost}")
            missing += [name] if name in _NEEDED else []
    if missing:
        sys.exit(
            f"Missing: {', '.join(missing)}. Where there is a network, run "
            "scripts/check-gpu --gather, with the names of any packages that it does not bring."
        )


def gpu() -> None:
    import torch

    from feedrate import machine
    from feedrate.loader.gpu import obstacle

    cpus, cores = len(os.sched_getaffinity(0)), len(machine.cpus_by_core())
    print(f"{machine.processor()}: {cpus} CPUs on {cores} cores, {machine.memory() >> 30} GiB")
    if reason := obstacle():
        sys.exit(f"{reason}.")
    print(torch.cuda.get_device_properties(0), f"CUDA {torch.version.cuda}")


def kernels() -> None:
    from feedrate.native import build
    from feedrate.workloads.pictures import kernel

    print(*(path.name for path in build.build_all()), sep="\n")
    if not kernel.available():
        sys.exit("The kernel for pictures cannot use this Pillow's libjpeg-turbo.")


def data(photos: str, folder: str, scale: str) -> None:
    from check_gpu.photos import write
    from speed.data import Bench

    if not Path(photos).exists():
        write(Path(photos))
        print("The photos are generated, so the rates are not those on ImageNet.")
    bench = Bench(Path(photos), Path(folder), 1, float(scale))
    table = bench.table("L")
    for format in ("files", "tar"):
        bench.converted(table, format)
    print(f"{len(table):,} JPEGs of {table.bytes / len(table) / 1000:.0f} KB")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
