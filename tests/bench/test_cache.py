"""Cold and warm are proven, and where they cannot be, the row says so."""

import mmap
import os
import subprocess
import sys

import pytest

from feedrate.adapters import LOADERS
from feedrate.bench.isolation import isolated
from feedrate.bench.timing import cache, usage
from feedrate.bench.timing.trial import run_trial
from feedrate.bench.trial_config import TrialConfig, search_space
from making import convert, table_of


@pytest.fixture(scope="module")
def megabytes(tmp_path_factory):
    """Four of them, on a disk that can be evicted."""
    root = tmp_path_factory.mktemp("megabytes")
    table = table_of(root, [bytes([n]) * 50_000 for n in range(80)])
    if cache.file_system(os.fsencode(root)) not in ("ext4", "xfs"):
        pytest.skip("the temporary folder is not on a plain disk")
    return root, table


def trial(folder, loader, state, **settings):
    subject = TrialConfig(folder, loader, "raw", 16, 0, 2, cache=state)
    subject.settings.update(search_space(subject).defaults | settings)
    return run_trial(subject, 0.02)


def test_a_file_is_evicted_even_while_it_is_dirty_and_warmed_again(megabytes):
    path = megabytes[0] / "dirty"
    path.write_bytes(os.urandom(1 << 20))
    paths = [os.fsencode(path)]
    assert (cache.resident(paths), cache.evict(paths), cache.warm(paths)) == (1, 0, 1)
    assert cache.doubts(paths) == {"cold": "", "warm": ""}


@pytest.mark.parametrize("loader", LOADERS)
def test_a_cold_trial_reads_each_sample_once_from_the_device(megabytes, format, loader):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    root, table = megabytes
    folder = convert(table, format, root)
    workers = {"workers": 2} if loader == "torch" else {}  # whose reads must count too

    cold = isolated(_cold, folder, loader, workers, timeout=60)
    assert cold.status == "ok", cold.reason
    assert (cold.value["doubt"], cold.value["resident"], cold.value["samples"]) == ("", 0, 80)
    assert cold.value["bytes_read"] >= 4_000_000 and cold.value["seconds"] > cold.value["build_s"]


def _cold(folder, loader, settings):
    return trial(folder, loader, "cold", **settings)


def test_data_that_another_program_holds_in_the_cache_is_not_called_cold(megabytes):
    root, table = megabytes
    folder = convert(table, "tar", root)
    shard = next(folder.glob("*.tar"))
    with open(shard, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as held:
        held.read()
        assert "stayed in the page cache" in trial(folder, "feedrate", "cold")["doubt"]
        assert "100% of the data stayed" in cache.doubts([os.fsencode(shard)])["cold"]


def test_where_residency_cannot_be_seen_the_devices_reads_decide(megabytes, monkeypatch):
    root, table = megabytes
    folder = convert(table, "tar", root)
    monkeypatch.setattr(cache, "evict", lambda paths: None)
    cache.warm([*map(os.fsencode, folder.glob("*.tar"))])
    assert "came from the device" in trial(folder, "feedrate", "cold")["doubt"]


def test_data_that_left_the_cache_is_not_called_warm(megabytes, monkeypatch):
    root, table = megabytes
    monkeypatch.setattr(cache, "warm", cache.evict)
    assert "did not stay" in trial(convert(table, "tar", root), "feedrate", "warm")["doubt"]


def test_only_a_trial_with_no_warm_up_touches_free_memory_first(megabytes, monkeypatch):
    root, table = megabytes
    folder, asked = convert(table, "tar", root), []
    monkeypatch.setattr("feedrate.bench.timing.memory.reclaim", lambda size, _: asked.append(size))
    trial(folder, "feedrate", "warm")
    assert not asked
    trial(folder, "feedrate", "cold")
    assert len(asked) == 1 and asked[0] > sum(f.stat().st_size for f in folder.glob("*.tar"))


@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_usage_covers_the_whole_process_tree():
    work = "x = bytearray(b'x') * 300_000_000; del x; print(flush=True); input()"
    memory, start = usage.peak_memory(), usage.snapshot()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", work], **pipes) as child:
        child.stdout.readline()
        assert usage.peak_memory() - memory > 250e6
        assert usage.between(start, usage.snapshot())["cpu_s"] > 0.02
        child.communicate(b"\n")
