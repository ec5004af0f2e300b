"""Parquet shards with an image column, as the Hugging Face Hub lays them out."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from examples.pictures import jpeg

CLASSES = ["rock", "paper", "scissors"]
SHARDS = {
    "train-00000-of-00002": range(0, 24),
    "train-00001-of-00002": range(24, 48),
    "test-00000-of-00001": range(48, 60),
}


def make(folder: Path) -> int:
    (folder / "data").mkdir(parents=True, exist_ok=True)
    features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": CLASSES}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for name, numbers in SHARDS.items():
        images = [{"bytes": jpeg(n), "path": f"{n}.jpg"} for n in numbers]
        table = pa.table({"image": images, "label": [n % 3 for n in numbers]}, metadata=metadata)
        pq.write_table(table, folder / "data" / f"{name}.parquet")
    return sum(map(len, SHARDS.values()))
