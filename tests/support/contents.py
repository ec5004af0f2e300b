"""A small dataset of each content, and a way to read it with any loader."""

import io
import json
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import soundfile

import making
from feedrate.bench.check import delivery
from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import TrialConfig, search_space
from feedrate.records.windows import ReadOptions
from feedrate.sources.reading import Blob, Incoming, Reading
from making import scan_records


def _mixed(number, random):
    return {
        "image": Blob(making.jpeg(number), "image"),
        "label": number % 3 if number % 7 else None,
        "caption": f"picture {number}",
        "weight": number / 4,
        "json": Blob(json.dumps(number).encode(), media="json") if number % 4 else None,
        "tags": np.arange(number % 3),
        "cube": random.random((2, 3)).astype(np.float16),
    }


def _arrays(number, random):
    return {
        "image": random.integers(0, 256, (7, 5), np.uint8),
        "cube": random.random((2, 3, 2)).astype(">f8"),
        "label": number,
    }


def _sparse(number, random):
    return {
        "blob": random.bytes(8),
        "maybe": (None, b"", b"x" * number)[number % 3],
        "cube": random.random(3) if number % 2 else None,
        "label": random.random(2).astype(np.float32),
    }


def _gaps(name, make):
    return lambda n, _: {name: Blob(make(n), name) if n % 9 > 5 else None, "id": b"%d" % n}


def _wav(number):
    file = io.BytesIO()
    soundfile.write(file, np.sin(np.arange(900) * number / 50), 8000, format="WAV")
    return file.getvalue()


MADE = {"few images": _gaps("image", making.jpeg), "few sounds": _gaps("audio", _wav)}
MADE |= {"mixed": _mixed, "arrays": _arrays, "sparse": _sparse}


def table_of(content, root):
    if content not in MADE:
        import_module(f"examples.{content}").make(root / "source")
        return making.take(root / "source", root)[0]
    random = np.random.default_rng(0)
    records = [Incoming(f"r{n}", MADE[content](n, random)) for n in range(45)]
    return scan_records(
        records, Reading(root), root / "work", root / "t", root / "skipped.csv"
    ).table


def subject(folder, loader, workload, batch_size=8, function="", access="shuffled", **view):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    how = {"view": ReadOptions(**view), "function": function, "access": access}
    return TrialConfig(folder, loader, workload, batch_size, 0, 2, **how)


def _settled(one):
    return replace(one, settings=search_space(one).first_guess | one.settings)


def _check_each(subjects):
    return [delivery.check(_settled(one)) for one in subjects]


def check(*subjects):
    return isolated(_check_each, subjects, timeout=60)


def _plain(value):
    return [*map(_plain, value)] if isinstance(value, list) else np.array(value)


def _delivered(one, epochs):
    with one.adapter.feed(_settled(one).task()) as feed:
        batches = [{k: _plain(v) for k, v in b.items()} for _ in range(epochs) for b in feed]
    return [
        dict(zip(b, own, strict=True)) for b in batches for own in zip(*b.values(), strict=True)
    ]


def delivered(one, epochs=1):
    """The samples as the timed pipeline gives them, with no extra output for a check."""
    outcome = isolated(_delivered, one, epochs, timeout=60)
    assert outcome.status == "ok", outcome.reason
    return outcome.value
