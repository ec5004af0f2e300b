"""An exported loader reads a dataset that has been updated, and stays with its version."""

import sys
from dataclasses import replace

import pytest

import feedrate
import generated
from contents import subject
from feedrate.dataset import switch
from feedrate.records.filenames import CLAIM
from growing import OWN_READERS, SHARD, Source, across_an_update, followed, staged

SWITCH = "import sys; from feedrate import storage; from feedrate.dataset import switch; "
SWITCH += "switch.complete(storage.locate(sys.argv[1]), '')"


def records(folder):
    return sorted((record["image"], record["label"]) for record in feedrate.open(folder))


def stays_with_its_version(tmp_path, monkeypatch, format, loader, storage=None, **settings):
    source = Source(tmp_path, files=120)
    source.update(format, storage=storage)
    source.remove(3)  # so that ids are no longer the rows' numbers
    source.edit(2)
    source.update(format, storage=storage)
    folder, work = source.folder, source.out / "work" / format
    old, claim = records(folder), (folder / CLAIM).read_bytes()
    source.remove(30)
    source.edit(30)
    with monkeypatch.context() as patch:
        patch.setattr(switch, "complete", lambda *_: None)
        staged(followed(source.table(), folder), format, folder, work, SHARD).finish()
    assert (folder / CLAIM).read_bytes() == claim
    one = replace(subject(folder, loader, "raw", 4), settings=settings)
    command = [sys.executable, "-c", SWITCH, str(folder)]
    assert generated.run(one, tmp_path / "loader.py", across_an_update, command) == [old, old]
    assert records(folder) != old


@pytest.mark.parametrize("loader", ["torch", "dali"])
@pytest.mark.parametrize("format", OWN_READERS)
def test_on_a_disk(tmp_path, monkeypatch, format, loader):
    stays_with_its_version(tmp_path, monkeypatch, format, loader)


def test_with_webdataset_in_workers(tmp_path, monkeypatch):
    stays_with_its_version(tmp_path, monkeypatch, "tar", "torch", library="webdataset", workers=2)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["tar", "zarr"])
def test_on_s3(tmp_path, monkeypatch, prefix, format):
    stays_with_its_version(tmp_path, monkeypatch, format, "torch", prefix)
