"""Runs the pipeline as a user does."""

import atexit
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from making import ROOT

BIN = Path(sys.executable).parent
SNAKEMAKE = [str(BIN / "snakemake"), "--snakefile", str(ROOT / "Snakefile"), "--cores", "8"]
# The least that still measures something.
BRIEF = ("preset=quick", "loaders=feedrate", "workloads=raw", "diagnose=false")
_TIMEOUT_S = 1200
_ENVIRONMENT = {**os.environ}  # before any test changes it


@dataclass
class Result:
    code: int
    text: str
    log: str = ""  # Snakemake's own, of which the terminal shows little

    @property
    def jobs(self):
        """The rules that ran, from Snakemake's own table."""
        table = (self.text + self.log).partition("Job stats:")[2].partition("total")[0]
        return set(re.findall(r"^(\w+) +\d+$", table, re.MULTILINE))

    @property
    def complaint(self):
        """The run must have failed with a single line of ours, and no traceback."""
        lines = [line for line in self.text.splitlines() if "specific profile" not in line]
        assert self.code != 0 and len(lines) == 1, self.text
        return lines[0]


def command(*arguments, cwd, env=None, check=False):
    earlier = {*Path(cwd).glob(".snakemake/log/*")}
    done = subprocess.run(
        [str(argument) for argument in arguments],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_TIMEOUT_S,
    )
    assert not (check and done.returncode), done.stdout
    logs = sorted({*Path(cwd).glob(".snakemake/log/*")} - earlier)
    return Result(done.returncode, done.stdout, "".join(log.read_text() for log in logs))


@cache
def _forking():
    """Starts the servers of `forking.py`. Gives the command that runs Snakemake, and them."""
    folder, servers = Path(tempfile.mkdtemp(prefix="forking-")), []
    atexit.register(shutil.rmtree, folder)
    for role in ("snakemake", "jobs", "trials"):
        client = [
            sys.executable,
            "-IS",
            f"{ROOT}/tests/support/forking_client.py",
            f"{folder}/{role}.sock",
        ]
        (folder / role).write_text(f'#!/bin/sh\nexec {shlex.join(client)} "$@"\n')
        (folder / role).chmod(0o700)
        with socket.create_server(client[-1], family=socket.AF_UNIX) as listener:
            number = str(listener.fileno())
            server = subprocess.Popen(
                [sys.executable, "-P", ROOT / "tests/support/forking.py", role, folder, number],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=_ENVIRONMENT,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        servers.append(server)
    return folder / "snakemake", servers


def _forked(arguments, cwd):
    program, servers = _forking()
    try:
        return command(program, *arguments, cwd=cwd)
    except BaseException:
        _forking.cache_clear()
        for server in servers:
            os.killpg(server.pid, signal.SIGKILL)
        raise


def snakemake(cwd, *arguments, config=(), check=True, env=None):
    """With `env` it starts from nothing, since Python reads some variables only as it starts."""
    arguments = [*SNAKEMAKE, *arguments, *(["--config", *config] if config else [])]
    result = command(*arguments, cwd=cwd, env=env) if env else _forked(arguments, cwd)
    assert not (check and result.code), result.text
    return result


def with_small_tmpfs(folder, size, script, cwd):
    """Run a shell script with a tmpfs on `folder` that only it sees. None if we may not mount."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    mount = f'mount -t tmpfs -o size={size} tmpfs "$0"'
    if sys.platform != "linux" or command(*unshare, "sh", "-c", mount, folder, cwd=cwd).code:
        return None
    return command(*unshare, "sh", "-c", f"{mount} && {script}", folder, cwd=cwd)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def install(requirement, tmp_path):
    """Into a new environment that borrows this one's libraries, but not its feedrate."""
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    command(*pip, "install", "--no-deps", requirement, cwd=tmp_path, check=True)
    (packages,) = (tmp_path / "env/lib").glob("python*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "env/bin/feedrate"


def wheel(folder):
    pip = [sys.executable, "-m", "pip"]
    command(*pip, "wheel", "--no-deps", "-w", folder, ROOT, cwd=folder, check=True)
    return next(folder.glob("feedrate-*.whl"))
