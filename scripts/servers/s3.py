"""Runs a command beside a private SeaweedFS S3 server. `scripts/with-s3` is the way in."""

import fcntl
import hashlib
import hmac
import http.client
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from processes import HOST, cache_folder, daemon, free_ports, parse_arguments, proxy, run

BUCKET = "feedrate"
REGION = "us-east-1"
# 4.18 takes no uploads for 15 s once it has made its first volume.
PACKAGE = "seaweedfs=4.09"
START_LIMIT_S = 90
OVERRIDING_VARIABLES = {"AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"}


@dataclass(frozen=True)
class Server:
    pid: int
    port: int
    key: str
    secret: str


def find_weed() -> Path | None:
    if on_path := shutil.which("weed"):
        return Path(on_path).absolute()
    weed = cache_folder("seaweedfs") / "bin" / "weed"
    return weed if weed.exists() and (cache_folder("seaweedfs") / PACKAGE).exists() else None


def install_weed() -> Path:
    installer = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if installer is None:
        sys.exit("with-s3 needs SeaweedFS. Put `weed` on PATH, or micromamba to install it with.")
    folder = cache_folder("seaweedfs")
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


@contextmanager
def removing(paths: list[Path]) -> Iterator[None]:
    try:
        yield
    finally:
        for path in paths:
            with suppress(OSError):
                path.unlink()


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


def main() -> int:
    what = f"a private S3 server with a bucket `{BUCKET}`"
    arguments = parse_arguments("with-s3", what, "fail some requests")
    if arguments.installed:
        return 0 if find_weed() else 1
    weed = find_weed() or install_weed()
    if arguments.install:
        return 0
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="feedrate-s3-"))
        server = stack.enter_context(seaweedfs(weed, Path(folder)))
        port = server.port
        if arguments.latency is not None or arguments.fail is not None:
            port = stack.enter_context(proxy("http", port, arguments))
        return run(arguments.command, client_environment(server, port))


if __name__ == "__main__":
    sys.exit(main())
