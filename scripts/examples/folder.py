"""A flat folder of images whose names start with their class."""

from pathlib import Path

from examples.pictures import jpeg

_COUNT = 60


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(_COUNT):
        (folder / f"{('cat', 'dog')[number % 2]}.{number}.jpg").write_bytes(jpeg(number))
    return _COUNT
