"""The examples in a release's manual still run, as they were printed, on that release's data."""

import os
import re
import shutil
from glob import glob
from importlib import import_module

import numpy as np
import pytest
import yaml

import conforming
import feedrate
import generated
import making
from feedrate import config
from feedrate.bench.isolation import isolated
from feedrate.cli import main
from feedrate.plugins import environments, registry
from released.archives import RELEASES, at_home, notes
from released.originals import described

pytestmark = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def root(unpacked, release):
    return unpacked(release)


@pytest.fixture
def example(root):
    """Gives the one block of code on a page that holds some words."""

    def find(page, words):
        (block,) = [block for block in blocks(root / "manual" / page) if words in block]
        return block

    return find


@pytest.fixture
def place(root, tmp_path, monkeypatch):
    """Makes the copies of a source `data/` and `results/data/` in the working directory."""

    def link(source):
        (tmp_path / "results").mkdir()
        for folder in (tmp_path, tmp_path / "results"):
            (folder / "data").symlink_to(root / "datasets" / source)

    monkeypatch.chdir(tmp_path)
    return link


def blocks(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def executed(code, *libraries):
    """The names that it leaves. The manual leaves out the imports."""
    names = {"glob": glob, "np": np, "feedrate": feedrate}
    exec(code, names := names | {name: import_module(name) for name in libraries})
    return names


def record(release, source, index):
    name = notes(release)["datasets"][f"{source}/tar"]["order"]["train"][index]
    return notes(release)["sources"][source]["train"][name]


def test_every_python_example_is_run_here(root):
    counts = {page.name: len(blocks(page)) for page in (root / "manual").rglob("*.md")}
    pages = {"python.md": 3, "training.md": 1, "formats.md": 8, "extending.md": 1}
    assert {page: n for page, n in counts.items() if n and page != "README.md"} == pages
    assert len(blocks(root / "manual/README.md")) == 1


def test_open(example, place):
    place("images")
    dataset = executed(example("docs/python.md", "feedrate.open"))["dataset"]
    assert (len(dataset), dataset.classes) == (53, ["ant", "bee", "cat"])
    assert [*dataset[0]] == ["name", "image", "label"]


def test_the_loader(example, place):
    place("arrays")  # whose 90 epochs take no decoding
    code = example("docs/python.md", "feedrate.Loader").replace('"cuda"', '"cpu"')
    names = executed(code)
    assert names["epoch"] == 89 and names["images"].shape == (53, 28, 28)


def _evaluated(folder, code, expression, libraries):
    os.chdir(folder)
    return eval(expression, executed(code, *libraries))


def in_a_new_process(code, expression, *libraries):
    """A peer changes `sys.path`, and TileDB keeps the working directory that it first saw."""
    outcome = isolated(_evaluated, os.getcwd(), code, expression, libraries, timeout=60)
    assert outcome.status == "ok", outcome.reason
    return outcome.value


def test_the_loader_of_a_peer(example, place):
    if obstacle := environments.obstacle(registry.plugin("lmdb")):
        pytest.skip(obstacle)
    place("images")
    code = example("docs/python.md", "plugin_loader")
    shapes = in_a_new_process(code, "[batch['image'].shape for batch in loader]")
    assert shapes == [(53, 3, 224, 224)]


def test_the_readme_and_the_training_script_with_the_releases_loader(root, example, tmp_path):
    readme = example("README.md", "make_loader") + "print(images.dtype, *images.shape[1:])"
    with at_home(root, "sources/images", "results") as home:
        file = shutil.copy(home / "results/loader.py", tmp_path / "loader.py")
        shape = generated.run_file(file, False, generated.printed, readme)
        script = example("docs/training.md", "# train.py")
        printed = generated.run_file(file, False, generated.printed, script)
    assert shape == "torch.uint8 3 224 224\n"
    losses = [*map(float, re.findall(r"loss (\S+)", printed))]
    assert len(losses) == 10 and losses[-1] < losses[0]


def values(code, *libraries):
    """Of an example whose statements are all expressions."""
    names = executed("", *libraries)
    return [eval(line, names) for line in re.split(r"\n(?=\w)", code.strip())]


def test_the_formats_own_libraries_read_the_shards(release, example, place, monkeypatch, tmp_path):
    place("images")
    monkeypatch.setenv("WIDS_CACHE", str(tmp_path / "cache"))
    libraries = ("webdataset", "wids", "tfrecord")
    stream, indexed = values(example("docs/formats.md", "wids.Shard"), *libraries)
    zipped, records = values(example("docs/formats.md", "tar-gzip"), *libraries)
    labels = [record(release, "images", index)["label"] for index in range(53)]
    for samples in (stream, zipped):
        assert sorted((int(s["__key__"]), int(s["cls"])) for s in samples) == [*enumerate(labels)]
    assert len(indexed) == 53 and int(indexed[42][".cls"]) == labels[42]
    assert described(next(records)["image/encoded"]) == record(release, "images", 0)["image"]


def test_tensorflow_reads_the_shards(example, place):
    tensorflow = pytest.importorskip("tensorflow")
    place("images")
    code = example("docs/formats.md", "TFRecordDataset")
    assert len([*eval(code, {"tf": tensorflow, "glob": glob})]) == 53


@pytest.mark.parametrize("words", ["image/start", "columns = tiledb"])
def test_a_store_gives_an_image(release, example, place, words):
    place("images")
    code = example("docs/formats.md", words)
    image, label = in_a_new_process(code, "image, label", "zarr", "tiledb")
    assert {"image": described(image), "label": label} == record(release, "images", 42)


def test_a_zipped_store_opens(release, example, place):
    place("images")
    split = executed(example("docs/formats.md", "ZipStore"), "zarr")["split"]
    assert split["label"][42] == record(release, "images", 42)["label"]


def test_arrays_come_with_their_shapes(release, example, place):
    place("arrays")
    wanted = record(release, "arrays", 42)
    code = example("docs/formats.md", "train.depth")
    found = in_a_new_process(code, "images[2], half[2], labels[2]", "tiledb")
    assert [*map(described, found)] == [wanted["image"], wanted["depth"], wanted["label"]]
    mapped = executed(example("docs/formats.md", "memmap"))["images"]
    assert described(mapped[42]) == wanted["image"]


def test_the_plugin(root, example, tmp_path, monkeypatch):
    code = example("docs/extending.md", "sqlite3")
    plugin = conforming.install(tmp_path / "site", monkeypatch, "sqlite", code)
    table, _ = making.scan(root / "sources/images", tmp_path)
    folder = making.convert(table, "sqlite", tmp_path)
    outcome = conforming.check(conforming.subject(folder, plugin, "train", settings={"workers": 0}))
    assert outcome.status == "ok", outcome.reason


def test_the_configs_are_accepted(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    making.write_files(tmp_path, {"my_data.py": b"", "example-data/python/squares.py": b""})
    files = [path.read_text() for path in (root / "manual/config").rglob("*.yaml")]
    printed = [b for page in (root / "manual").rglob("*.md") for b in blocks(page, "yaml")]
    defaults = (root / "manual/config/config.yaml").read_text().partition("\n\n")[2]
    for text in (*files, *printed, defaults.replace("# ", "")):
        config.parse(yaml.safe_load(text) or {})
    assert (len(files), len(printed)) == (14, 3)


@pytest.mark.parametrize(
    ("page", "line", "printed"),
    [
        ("README.md", "feedrate verify results/data/tar", "whole. 64 records"),
        ("docs/training.md", "feedrate loader results tar+dali", "def make_loader"),
        ("docs/compare.md", "feedrate compare before after", "No regression"),
    ],
)
def test_a_command(root, page, line, printed, tmp_path, monkeypatch, capsys):
    assert line in (root / "manual" / page).read_text()
    for name in ("results", "before", "after"):
        shutil.copytree(root / "results", tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert main(line.split()[1:]) == 0
    assert printed in capsys.readouterr().out
