"""Machines unlike this one: hyperthreads, and a Cray's file system."""

import os
import re
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from feedrate import machine
from feedrate.bench.timing import cache


@pytest.mark.parametrize(
    ("cores", "sockets", "shares"),
    [
        ("01230123", "00000000", [[0, 4, 1, 5], [2, 6, 3, 7]]),
        ("00112233", "00000000", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("01230123", "01010101", [[0, 4, 2, 6], [1, 5, 3, 7]]),
    ],
)
def test_two_ranks_share_no_core_and_keep_to_a_socket(monkeypatch, cores, sockets, shares):
    def in_sys(path):
        cpu = int(re.search(r"/cpu(\d+)/topology/", str(path))[1])
        siblings = ",".join(str(n) for n, core in enumerate(cores) if core == cores[cpu])
        return {"thread_siblings_list": siblings, "physical_package_id": sockets[cpu]}[path.name]

    pinned = []
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", in_sys)
        patch.setattr(os, "sched_getaffinity", lambda _: {*range(8)})
        patch.setattr(os, "sched_setaffinity", lambda _, cpus: pinned.append(cpus))
        machine.pin(4)
        machine.pin(4, first=4)
    assert pinned == shares


def test_nothing_on_a_dvs_mount_is_called_cold(tmp_path, monkeypatch):
    (tmp_path / "shard").write_bytes(b"x" * 4096)
    mount = SimpleNamespace(mountpoint=str(tmp_path.resolve()), fstype="dvs")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [mount])
    assert "behind this dvs mount" in cache.doubts([os.fsencode(tmp_path / "shard")])["cold"]
