"""What is noted about a finished shard, for the index and for a rerun.

A receipt is a line of JSON, then a line of Base64 for each field's spans. Those are most of it, and
only one of its readers wants them.
"""

import json
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

import numpy as np

from feedrate.durable import StoredFile, replacing
from feedrate.formats.spec import WrittenShard
from feedrate.records.spans import Integers

_STORED = ("files", "samples")


def _packed(spans: list[Any]) -> bytes:
    array = np.concatenate(spans) if isinstance(spans[0], np.ndarray) else np.array(spans)
    return b64encode(array.astype("<i8").tobytes())


def save(path: Path, written: WrittenShard) -> None:
    stored = {key: [[*vars(f).values()] for f in getattr(written, key)] for key in _STORED}
    head = json.dumps(vars(written) | stored | {"spans": [*written.spans]}).encode()
    with replacing(path) as file:
        file.write(b"\n".join([head, *map(_packed, written.spans.values()), b""]))


def load(path: Path) -> WrittenShard:
    """All but the spans."""
    with open(path, "rb") as file:
        saved = json.loads(file.readline())
    stored = {key: [StoredFile(*file) for file in saved[key]] for key in _STORED}
    return WrittenShard(**(saved | stored | {"spans": {}}))


def load_spans(path: Path, field: str) -> Integers:
    head, *lines = path.read_bytes().split(b"\n")
    line = lines[json.loads(head)["spans"].index(field)]
    return np.frombuffer(bytearray(b64decode(line)), "<i8").reshape(-1, 3)


def is_whole(path: Path) -> bool:
    try:
        head, *lines = path.read_bytes().split(b"\n")
        fields = json.loads(head)["spans"]
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    return len(lines) > len(fields)
