"""WebDataset shards: a picture, a label and a note for each sample."""

import io
import json
import tarfile
from pathlib import Path

from examples.pictures import jpeg

SHARDS = ("train-000.tar", "train-001.tar", "train-002.tar", "val-000.tar")
EACH = 24


def make(folder: Path) -> int:
    folder.mkdir(parents=True, exist_ok=True)
    for shard, name in enumerate(SHARDS):
        with tarfile.open(folder / name, "w") as tar:
            for n in range(shard * EACH, (shard + 1) * EACH):
                note = json.dumps({"caption": f"picture {n}"}).encode()
                for ending, data in (("jpg", jpeg(n)), ("cls", b"%d" % (n % 4)), ("json", note)):
                    member = tarfile.TarInfo(f"{n:06d}.{ending}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return len(SHARDS) * EACH
