"""What a run shows while it works."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from feedrate import console
from feedrate.cli import main
from feedrate.console import LIVE, STATUS
from feedrate.pipeline.live_display import LiveLine
from making import class_folders
from running import BRIEF, SNAKEMAKE, snakemake

SETTINGS = ["source=source", *BRIEF, "formats=tar"]


def test_the_usage_of_run_is_our_own_and_fits_a_screen(capsys):
    assert main(["run", "--help"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 24 and any("source=PATH" in line for line in lines)


def test_the_live_line_has_the_stage_its_rate_and_the_time_left(capsys, monkeypatch):
    monkeypatch.setenv(LIVE, "")  # so that it is restored
    live = LiveLine(expected_s=3000)
    live.take(f"{STATUS}tar + dali, train: 900 samples/s")
    live.draw()
    live.close()
    assert ", about 50 min left] tar + dali, train: 900 samples/s" in capsys.readouterr().err


def test_without_a_terminal_a_long_silence_is_broken(capsys, monkeypatch):
    console.say("begun")
    console.status("tuning tar", plain=False)
    monkeypatch.setattr(console, "_said_at", console._said_at - 31)
    for line in ("tuning zarr", "checking"):
        console.status(line, plain=False)
    assert capsys.readouterr().err == "begun\ntuning zarr\n"


@pytest.mark.slow
def test_without_a_terminal_progress_is_plain_lines_of_our_own(tmp_path, source):
    class_folders(source, 24)
    result = snakemake(tmp_path, config=SETTINGS)
    assert re.search(r"^tar \+ feedrate, raw, warm: [\d,]+ samples/s$", result.text, re.MULTILINE)
    for routine in ("steps (", "Job stats", "Building DAG", "Complete log"):
        assert routine in result.log and routine not in result.text


@pytest.mark.slow
def test_on_a_terminal_progress_is_one_line_that_leaves_nothing_behind(tmp_path, source):
    class_folders(source, 24)
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command, shown = [*SNAKEMAKE, "--config", *SETTINGS], b""
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with suppress(OSError):  # which is how a terminal ends
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    assert re.search(rb"\r\[\d\d:\d\d[^]]*\] \w+", shown)
    lines = [line.rpartition("\r")[2] for line in shown.decode().split("\r\n")]
    assert any(line.startswith("tar: 24 records verified") for line in lines)
    assert not [line for line in lines if line.startswith(("[", "tar + feedrate"))]
    assert lines[-2].startswith("Report: ")
