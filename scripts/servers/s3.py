"""Runs a command beside a private SeaweedFS S3 server. `scripts/with-s3` is the way in."""

import argparse
import ctypes
import fcntl
import hashlib
import hmac
import http.client
import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
BUCKET = "feedrate"
REGION = "us-east-1"
# 4.18 takes no uploads for 15 s once it has made its first volume.
PACKAGE = "seaweedfs=4.09"
START_LIMIT_S = 90
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
OVERRIDING_VARIABLES = {"AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"}
PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    key: str
    secret: str


def install_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "feedrate" / "seaweedfs"


def find_weed() -> Path | None:
    if on_path := shutil.which("weed"):
        return Path(on_path).absolute()
    weed = install_folder() / "bin" / "weed"
    return weed if weed.exists() and (install_folder() / PACKAGE).exists() else None


def install_weed() -> Path:
    installer = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if installer is None:
        sys.exit("with-s3 needs SeaweedFS. Put `weed` on PATH, or micromamba to install it with.")
    folder = install_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if weed := find_weed():
            return weed
        print(f"Installing SeaweedFS into {folder}, once.", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        command = [installer, "create", "--yes", "--prefix", str(folder), "--override-channels"]
        command += ["--channel", "conda-forge", PACKAGE]
        log = folder.with_suffix(".log")
        with log.open("w") as output:
            if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
                sys.exit(f"SeaweedFS did not install. See {log}, or put `weed` on PATH.")
        (folder / PACKAGE).touch()
    return folder / "bin" / "weed"


def on_parent_death(number: signal.Signals) -> Callable[[], None]:
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def ask() -> None:
        prctl(PR_SET_PDEATHSIG, int(number))
        if os.getppid() != parent:
            os._exit(1)

    return ask


@contextmanager
def daemon(command: list[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, it outlives a Ctrl-C for as long as the command is tidying up.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=on_parent_death(signal.SIGKILL),
        **options,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def removing(paths: list[Path]) -> Iterator[None]:
    try:
        yield
    finally:
        for path in paths:
            with suppress(OSError):
                path.unlink()


def free_ports(count: int) -> list[int]:
    # Below the range that outgoing connections draw from, or one could take a port before weed.
    ports: set[int] = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(22_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            ports.add(port)
    return list(ports)


def request(server: Server, method: str, path: str, body: bytes = b"") -> tuple[int, bytes]:
    """Sends one request, signed with AWS Signature Version 4."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": f"{HOST}:{server.port}", "x-amz-content-sha256": digest, "x-amz-date": now}
    names = ";".join(headers)
    lines = [f"{name}:{value}" for name, value in headers.items()]
    canonical = "\n".join([method, path, "", *lines, "", names, digest])
    scope = f"{now[:8]}/{REGION}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    signature = f"AWS4{server.secret}".encode()
    for part in [*scope.split("/"), text]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={server.key}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hex()}"
    )
    connection = http.client.HTTPConnection(HOST, server.port, timeout=30)
    try:
        connection.request(method, path, body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


def stores_objects(server: Server) -> bool:
    path, body = f"/{BUCKET}/first", secrets.token_bytes(1 << 16)
    try:
        request(server, "PUT", f"/{BUCKET}")
        for _ in range(2):  # In versions that stall, it is the second upload that does.
            request(server, "PUT", path, body)
        stored = request(server, "GET", path) == (200, body)
        return stored and request(server, "DELETE", path)[0] == 204
    except (OSError, http.client.HTTPException):
        return False


@contextmanager
def seaweedfs(weed: Path, folder: Path) -> Iterator[Server]:
    key, secret = secrets.token_hex(10).upper(), secrets.token_hex(20)
    identity = {
        "name": "feedrate",
        "credentials": [{"accessKey": key, "secretKey": secret}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    parts = ["master", "volume", "filer", "s3"]
    flags = [f"{part}.{kind}" for part in parts for kind in ["port", "port.grpc"]]
    ports = dict(zip(flags, free_ports(len(flags)), strict=True))
    command = [
        str(weed),
        "server",
        f"-dir={folder}",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-master.telemetry=false",
        "-master.peers=none",  # A lone master holds no election.
        "-master.volumeSizeLimitMB=30000",
        "-volume.max=100",
        "-volume.minFreeSpace=100MiB",
        "-filer.localSocket=filer.sock",
        "-s3",
        "-s3.config=identities.json",
        "-s3.localSocket=s3.sock",
        "-s3.port.iceberg=0",
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    # weed would make identities of AWS_* variables, and read settings from WEED_* and from home.
    environment = {"HOME": str(folder), "TMPDIR": str(folder)}
    # A new master pauses for seconds between volumes, so ask for one and not seven.
    environment["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
    log = folder / "weed.log"
    with (
        log.open("w") as output,
        # Later versions make these sockets, and no flag moves them.
        removing([Path(f"/tmp/seaweedfs-{p}-grpc-{ports[f'{p}.port.grpc']}.sock") for p in parts]),
        daemon(command, cwd=folder, env=environment, stdout=output, stderr=output) as process,
    ):
        server = Server(process.pid, ports["s3.port"], key, secret)
        deadline = time.monotonic() + START_LIMIT_S
        while not stores_objects(server):
            if process.poll() is not None or time.monotonic() > deadline:
                tail = log.read_text(errors="replace").splitlines()[-20:]
                sys.exit("\n".join([*tail, f"{weed} did not start. Its log ends as above."]))
            time.sleep(0.05)
        yield server


@contextmanager
def proxy(target_port: int, latency_s: float, fail: float) -> Iterator[int]:
    script = Path(__file__).with_name("proxy.py")
    command = [sys.executable, "-I", str(script), str(target_port), str(latency_s), str(fail)]
    with daemon(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield int(process.stdout.readline() or sys.exit("The proxy did not start."))


def client_environment(server: Server, port: int) -> dict[str, str]:
    return {name: os.environ[name] for name in os.environ if name not in OVERRIDING_VARIABLES} | {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": server.key,
        "AWS_SECRET_ACCESS_KEY": server.secret,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_EC2_METADATA_DISABLED": "true",
        "S3_SERVER_PID": str(server.pid),
    }


def run(command: list[str], environment: dict[str, str]) -> int:
    """Runs the command to its end, passing signals on, and gives its status as a shell would."""
    try:
        process = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=on_parent_death(signal.SIGTERM)
        )
    except OSError as error:
        print(f"with-s3 cannot run {command[0]}: {error.strerror}.", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    awaited = STOP_SIGNALS | {signal.SIGCHLD}
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    while (status := process.poll()) is None:
        received = signal.sigwaitinfo(awaited)
        # A signal from the terminal (a positive code) has reached the command already.
        if received.si_signo in STOP_SIGNALS and received.si_code <= 0:
            process.send_signal(received.si_signo)
    return status if status >= 0 else 128 - status


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/with-s3",
        usage="%(prog)s [--latency MS] [--fail PERCENT] COMMAND...",
        description=f"Runs COMMAND beside a private S3 server with a bucket `{BUCKET}`.",
    )
    parser.add_argument("--latency", type=float, metavar="MS", help="delay each request")
    parser.add_argument("--fail", type=float, metavar="PERCENT", help="fail some requests")
    parser.add_argument("--install", action="store_true", help="only install the server")
    parser.add_argument("--installed", action="store_true", help="only exit 0 if it is installed")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.command[:1] == ["--"]:
        del arguments.command[0]
    if not (arguments.command or arguments.install or arguments.installed):
        parser.error("name a command to run")
    if not 0 <= (arguments.latency or 0) < float("inf"):
        parser.error("--latency takes 0 or more milliseconds")
    if not 0 <= (arguments.fail or 0) <= 100:
        parser.error("--fail takes a percentage from 0 to 100")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    if sys.platform != "linux":
        sys.exit("with-s3 needs Linux.")
    if arguments.installed:
        return 0 if find_weed() else 1
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    weed = find_weed() or install_weed()
    if arguments.install:
        return 0
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="feedrate-s3-"))
        server = stack.enter_context(seaweedfs(weed, Path(folder)))
        port = server.port
        if arguments.latency is not None or arguments.fail is not None:
            latency_s, fail = (arguments.latency or 0) / 1000, (arguments.fail or 0) / 100
            port = stack.enter_context(proxy(port, latency_s, fail))
        return run(arguments.command, client_environment(server, port))


if __name__ == "__main__":
    sys.exit(main())
