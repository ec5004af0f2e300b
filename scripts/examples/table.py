"""A CSV table of ids and breeds, beside a folder of images."""

from pathlib import Path

from examples.pictures import jpeg

BREEDS = ("beagle", "border collie", "pug")
COUNT = 60


def make(folder: Path) -> int:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    lines = ["id,breed,age,subset"]
    for n in range(COUNT):
        (folder / "images" / f"{n:03d}.jpg").write_bytes(jpeg(n))
        lines.append(f"{n:03d},{BREEDS[n % 3]},{n % 14},{'train' if n % 5 else 'val'}")
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")
    return COUNT
