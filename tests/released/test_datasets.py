"""What a release converted still opens, verifies and loads, also after it was moved."""

import io
from contextlib import nullcontext

import numpy as np
import pytest
from PIL import Image

import feedrate
from feedrate.bench.isolation import isolated
from feedrate.cli import main
from feedrate.plugins import environments, registry
from released.archives import RELEASES, at_home, notes
from released.originals import described


def datasets(wanted):
    found = [(r, name) for r in RELEASES for name, d in notes(r)["datasets"].items() if wanted(d)]
    return pytest.mark.parametrize(("release", "name"), found)


@pytest.fixture
def dataset(release, name):
    return notes(release)["datasets"][name]


@pytest.fixture
def folder(unpacked, release, name, dataset):
    root = unpacked(release)
    with at_home(root, f"sources/{dataset['source']}") if dataset["in_place"] else nullcontext():
        yield root / "datasets" / name


@pytest.fixture
def expected(release, dataset):
    """By split, the source's records in stored order."""
    source = notes(release)["sources"][dataset["source"]]
    assert {split: sorted(names) for split, names in dataset["order"].items()} == {
        split: sorted(records) for split, records in source.items()
    }
    return {
        split: [{"name": name} | source[split][name] for name in names]
        for split, names in dataset["order"].items()
    }


def digest(description):
    """Without an array's type and shape, since `raw` gives only its bytes."""
    return description.rpartition(" ")[2] if isinstance(description, str) else description


def delivered(loader, npy=()):
    """By index, what one pass gave of each sample. The fields in `npy` come as such files."""
    samples = {}
    for batch in loader:
        for place, index in enumerate(batch["index"].tolist()):
            assert index not in samples
            own = {key: values[place] for key, values in batch.items() if key != "index"}
            own |= {key: np.load(io.BytesIO(own[key])) for key in npy}
            samples[index] = {key: plain(value) for key, value in own.items()}
    return samples


def plain(value):
    if isinstance(value, list):
        return [*map(plain, value)]
    if hasattr(value, "numpy"):
        value = value.numpy()
    if isinstance(value, np.generic | np.ndarray) and not value.ndim:
        return value.item()
    return digest(described(value))


def samples_of(records):
    return {
        index: {key: digest(value) for key, value in record.items() if key != "name"}
        for index, record in enumerate(records)
    }


def clips_of(records):
    """Two frames that follow each other in a video, and both have every modality."""
    frames = samples_of(records)
    whole = [n for n, frame in frames.items() if len(frame) == 3]
    video = [record["name"].partition("/")[0] for record in records]
    return {
        n: {key: [value, frames[n + 1][key]] for key, value in frames[n].items()}
        for n in whole
        if n + 1 in whole and video[n] == video[n + 1]
    }


@datasets(lambda dataset: True)
def test_it_verifies(folder, expected, capsys):
    assert main(["verify", str(folder)]) == 0
    assert f"whole. {sum(map(len, expected.values()))} records" in capsys.readouterr().out


@datasets(lambda dataset: not dataset["peer"] and not dataset["recoded"])
def test_it_opens_and_loads_with_the_sources_values(dataset, folder, expected):
    for split, records in expected.items():
        opened = feedrate.open(folder, split)
        assert [*opened.classes] == dataset["classes"]
        assert [{key: described(value) for key, value in r.items()} for r in opened] == records
        samples = clips_of(records) if dataset["source"] == "clips" else samples_of(records)
        ragged = ("boxes", "classes", "crowd") if dataset["source"] == "coco" else ()
        assert delivered(feedrate.Loader(folder, 5, "raw", split), ragged) == samples


@datasets(lambda dataset: dataset["recoded"])
def test_images_that_were_encoded_anew_show_the_sources(
    unpacked, release, dataset, folder, expected
):
    lossy = dataset["recoded"]["images"] == "jpeg"
    for split, records in expected.items():
        opened = [*feedrate.open(folder, split)]
        assert [(r["name"], r["label"]) for r in opened] == [
            (r["name"], r["label"]) for r in records
        ]
        for record in opened:
            stored = Image.open(io.BytesIO(record["image"]))
            assert stored.size == ((32, 24) if lossy else (48, 36))
            original = Image.open(unpacked(release) / "sources/images" / record["name"])
            error = np.asarray(original.resize(stored.size), int) - np.asarray(stored)
            assert np.abs(error).mean() < (5 if lossy else 0.5)
        values = [{key: described(value) for key, value in record.items()} for record in opened]
        assert delivered(feedrate.Loader(folder, 5, "raw", split)) == samples_of(values)


def read_with_the_peer(folder, split):
    how = {"split": split, "workload": "raw", "batch_size": 5, "settings": {"workers": 0}}
    return delivered(feedrate.plugin_loader(folder, "torch", **how))


@datasets(lambda dataset: dataset["peer"])
def test_a_peer_loads_its_copy(folder, expected):
    if obstacle := environments.obstacle(registry.plugin(folder.name)):
        pytest.skip(obstacle)
    for split, records in expected.items():
        outcome = isolated(read_with_the_peer, folder, split, timeout=60)
        assert outcome.status == "ok", outcome.reason
        # A peer's batch has no number but the label.
        timed = [{key: value for key, value in r.items() if key != "weight"} for r in records]
        assert outcome.value == samples_of(timed)
