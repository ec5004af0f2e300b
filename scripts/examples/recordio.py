"""RecordIO files as MXNet's im2rec writes them, without their .idx files."""

import struct
from pathlib import Path

from examples.pictures import jpeg

SHARDS = ("train_0.rec", "train_1.rec", "val.rec")
EACH = 32


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for name in SHARDS:
        with open(folder / name, "wb") as file:
            for n in range(EACH):
                data = struct.pack("<IfQQ", 0, n % 4, n, 0) + jpeg(SHARDS.index(name) * EACH + n)
                file.write(struct.pack("<II", 0xCED7230A, len(data)) + data + bytes(-len(data) % 4))
    return len(SHARDS) * EACH
