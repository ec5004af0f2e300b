"""MosaicML Streaming shares names between the jobs of a machine, and hides a failed download."""

import atexit
import os
import signal
import tempfile
from pathlib import Path

import pytest

import conforming
import feedrate
import making
from feedrate.errors import FeedrateError

STREAMING = {"dataset": "StreamingDataset"}


@pytest.fixture
def plugin():
    return conforming.installed("mds")


@pytest.fixture
def folder(plugin, out):
    table = making.table_of(out, [bytes([n]) * 100 for n in range(40)])
    return making.convert(table, "mds", out, 1000)


def loader_of(folder, workers):
    settings = STREAMING | {"workers": workers}
    return feedrate.plugin_loader(folder, "torch", workload="raw", batch_size=4, settings=settings)


def indices(loader):
    return sorted(n for batch in loader for n in batch["index"].tolist())


def killed_in_an_epoch(_, folder, maps, temporary):
    """As a trial ends: its group is killed, and with it Python's tracker of shared memory."""
    if not (pid := os.fork()):
        os.setsid()
        try:
            tempfile.tempdir = str(temporary)
            loader = loader_of(folder, workers=2)
            batches = iter(loader)
            next(batches), next(batches)
            maps.write_text(Path("/proc/self/maps").read_text())
        finally:
            os.killpg(0, signal.SIGKILL)
    os.waitpid(pid, 0)
    return [path.name for path in temporary.glob("*lock")]


def test_a_killed_loader_leaves_no_shared_memory_and_no_lock(plugin, folder, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    assert conforming.call(plugin, killed_in_an_epoch, folder, tmp_path / "maps", temporary) == []
    lines = (tmp_path / "maps").read_text().splitlines()
    # Those that it merely looked at, for a free number, may belong to another job.
    unnamed = {line.split("/")[-1].split("_", 1)[-1] for line in lines if "(deleted)" in line}
    own = ("locals", "barrier", "next_epoch", "cache_usage", "shard_states", "shard_access_times")
    assert unnamed >= {f"{name} (deleted)" for name in own}


def beside_another_job(_, folder, temporary):
    from feedrate.peers.mds.library import StreamingDataset

    tempfile.tempdir = str(temporary)
    ours = loader_of(folder, workers=2)
    theirs = StreamingDataset(local=str(folder / "train"), batch_size=4)  # takes the freed number
    names = [*Path("/dev/shm").glob(f"{theirs._shm_prefix_int:06}_*")]
    epochs = [indices(ours), indices(loader_of(folder, workers=0)), indices(ours)]
    ours.close()
    kept = [name.exists() for name in names]
    epochs.append([int(row["index"]) for row in theirs])
    counted = theirs.next_epoch
    atexit._run_exitfuncs()  # theirs clears up; `call` would end the process without
    return epochs, kept, counted


def test_another_job_keeps_its_shared_memory_and_its_count_of_epochs(plugin, folder, tmp_path):
    epochs, kept, counted = conforming.call(plugin, beside_another_job, folder, tmp_path)
    assert (epochs, kept, counted) == ([[*range(40)]] * 4, [True] * 6, 1)


def one_epoch(_, folder):
    return indices(loader_of(folder, workers=0))


def test_a_lost_shard_is_an_error_and_not_a_short_epoch(plugin, folder):
    (folder / "train/shard.00002.mds").unlink()
    with pytest.raises(FeedrateError, match="a shard could not be fetched"):
        conforming.call(plugin, one_epoch, folder)


def first_epochs(_, url):
    epochs = []
    for _ in range(3):
        loader = loader_of(url, workers=4)
        epochs.append(indices(loader))
        loader.close()
    return epochs


def test_workers_do_not_share_the_connection_that_fetched_the_index(plugin, prefix, out):
    table = making.table_of(out, [bytes([n]) * 100 for n in range(40)])
    url = str(making.convert(table, "mds", out, 500, storage=prefix))
    assert conforming.call(plugin, first_epochs, url) == [[*range(40)]] * 3
