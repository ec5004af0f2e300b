"""Runs a command beside a private SLURM, as root. `scripts/with-slurm` is the way in."""

import ctypes
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from string import Template

HOST_NAME = "cluster"
NODES = ["node1", "node2"]
FOLDER = Path("/run/cluster")
START_LIMIT_S = 60
SYSTEM = {"PATH": f"/usr/sbin:/usr/bin:/sbin:/bin:{os.environ.get('PATH', '')}"}
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
AWAITED = STOP_SIGNALS | {signal.SIGCHLD}
CLONE = {"mount": 1 << 17, "uts": 1 << 26, "pid": 1 << 29, "net": 1 << 30}
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None, use_errno=True)


def unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, AWAITED)


def call(*command: object) -> None:
    words = [str(word) for word in command]
    if subprocess.call(words, env=SYSTEM, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit(f"with-slurm could not set up its cluster: `{' '.join(words)}` failed.")


def overlay(target: str, text: str) -> None:
    source = FOLDER / Path(target).name
    source.write_text(text)
    call("mount", "--no-mtab", "--bind", source, target)


def isolate() -> None:
    call("mount", "--no-mtab", "--make-rprivate", "/")
    call("mount", "--no-mtab", "-t", "proc", "proc", "/proc")
    for folder in ["/run", "/etc/slurm"]:
        call("mount", "--no-mtab", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder)
    for made in [FOLDER, Path("/run/munge")]:
        made.mkdir()
    socket.sethostname(HOST_NAME)
    overlay("/etc/hosts", f"127.0.0.1 localhost {HOST_NAME} {' '.join(NODES)}\n")
    switch = Path("/etc/nsswitch.conf").read_text().splitlines()
    kept = [line for line in switch if not line.startswith("hosts:")]
    overlay("/etc/nsswitch.conf", "\n".join([*kept, "hosts: files\n"]))
    call("ip", "link", "set", "lo", "up")
    # SLURM resolves with AI_ADDRCONFIG, which finds nothing if 127.0.0.1 is the only address.
    call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")


def configure() -> None:
    cores = len(os.sched_getaffinity(0))
    node_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20 // 2
    template = Template(Path(__file__).with_name("slurm.conf").read_text())
    config = template.substitute(cores=cores, node_mb=node_mb, core_mb=node_mb // cores)
    Path("/etc/slurm/slurm.conf").write_text(config)
    (FOLDER / "munge.key").touch(mode=0o600)
    (FOLDER / "munge.key").write_bytes(secrets.token_bytes(128))
    (FOLDER / "jobs.log").touch()


def start(command: list[str], ready: Callable[[], bool]) -> None:
    with (FOLDER / "daemons.log").open("a") as log:
        # In a session of its own, it outlives a Ctrl-C while the command cancels its jobs.
        process = subprocess.Popen(
            command,
            cwd=FOLDER,
            env=SYSTEM,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=unblock_signals,
        )
    deadline = time.monotonic() + START_LIMIT_S
    while not ready():
        if received := signal.sigtimedwait(STOP_SIGNALS, 0.05):
            sys.exit(128 + received.si_signo)
        if process.poll() is not None or time.monotonic() > deadline:
            tail = (FOLDER / "daemons.log").read_text(errors="replace").splitlines()[-20:]
            sys.exit("\n".join([*tail, f"{command[0]} did not start. The log ends as above."]))


def controller_listens() -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 6817)) == 0


def nodes_are_idle() -> bool:
    command = ["sinfo", "--noheader", "--Node", "--format=%t"]
    states = subprocess.run(command, env=SYSTEM, capture_output=True, text=True).stdout
    return states.split() == ["idle"] * len(NODES)


def start_cluster() -> None:
    files = [f"--{kind}-file={FOLDER}/munge.{kind}" for kind in ["key", "pid", "seed"]]
    start(["munged", "--foreground", *files], Path("/run/munge/munge.socket.2").exists)
    start(["slurmctld", "-D"], controller_listens)
    for node in NODES:
        start(["slurmd", "-D", "-N", node], nodes_are_idle if node == NODES[-1] else lambda: True)


def wait_for(child: int) -> int:
    """Passes signals on and reaps orphans until the child ends, and gives its exit status."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        if pid == 0:
            received = signal.sigwaitinfo(AWAITED)
            # A signal from the terminal (a positive code) has reached the child already.
            if received.si_signo in STOP_SIGNALS and received.si_code <= 0:
                os.kill(child, received.si_signo)


def take_environment(path: Path) -> dict[str, str]:
    entries = [os.fsdecode(entry).partition("=") for entry in path.read_bytes().split(b"\0")]
    path.unlink()
    # These would point the clients at another cluster, or at a job in one.
    foreign = ("SLURM_CONF", "SLURM_CLUSTER", "SLURM_JOB", "SLURM_STEP", "SBATCH_CLUSTERS")
    environment = {
        name: value for name, _, value in entries if name and not name.startswith(foreign)
    }
    return environment | {"CLUSTER_JOB_LOG": str(FOLDER / "jobs.log")}


def main() -> int:
    environment_file, user, group, groups, *command = sys.argv[1:]
    environment = take_environment(Path(environment_file))
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    if LIBC.unshare(sum(CLONE.values())):
        sys.exit(f"with-slurm cannot make namespaces: {os.strerror(ctypes.get_errno())}.")
    if child := os.fork():
        return wait_for(child)

    # This is now process 1. When it ends, the kernel ends every daemon and job.
    LIBC.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
    umask = os.umask(0o022)
    isolate()
    configure()
    start_cluster()
    try:
        process = subprocess.Popen(
            command,
            env=environment,
            user=int(user),
            group=int(group),
            extra_groups=[int(number) for number in groups.split()],
            umask=umask,
            close_fds=False,
            preexec_fn=unblock_signals,
        )
    except OSError as error:
        print(f"with-slurm cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    return wait_for(process.pid)


if __name__ == "__main__":
    sys.exit(main())
