"""Runs a command beside a private Apache Cassandra. `scripts/with-cassandra` is the way in."""

import fcntl
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from processes import HOST, cache_folder, daemon, free_ports, parse_arguments, proxy, run

VERSION, KEYSPACE, PORT = "5.0.9", "feedrate", 9042
SUPERUSER = "cassandra"  # and its password, on a new server that asks for one
START_LIMIT_S = 180
_PROJECT = f"""<project><modelVersion>4.0.0</modelVersion>
<groupId>feedrate</groupId><artifactId>server</artifactId><version>1</version>
<dependencies><dependency><groupId>org.apache.cassandra</groupId>
<artifactId>cassandra-all</artifactId><version>{VERSION}</version></dependency></dependencies>
</project>"""
# Cassandra reaches into these parts of Java.
_OPENED = {
    "java.base": "java.io java.lang java.lang.module java.lang.reflect java.math java.net java.nio "
    "java.util java.util.concurrent java.util.concurrent.atomic jdk.internal.loader "
    "jdk.internal.math jdk.internal.misc jdk.internal.module jdk.internal.ref "
    "jdk.internal.reflect jdk.internal.util.jar sun.nio.ch",
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "jdk.management": "com.sun.management.internal",
    "jdk.unsupported": "sun.misc",
}
# A lone node need not wait for others.
_PROPERTIES = (
    "-foreground=yes .skip_wait_for_gossip_to_settle=0 .ring_delay_ms=0 .shutdown_announce_in_ms=0 "
    ".superuser_setup_delay_ms=0 .auth_bcrypt_gensalt_log2_rounds=4"
)
_LOGGING = """<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%level %msg%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root></configuration>"""
_ERROR, _STARTUP, _AUTHENTICATE, _QUERY, _AUTH_RESPONSE = 0, 1, 3, 7, 15


def find_java() -> str | None:
    """Cassandra 5 runs on no later one than 17."""
    others = sorted(Path("/usr/lib/jvm").glob("*17*/bin/java"))
    for java in filter(None, (shutil.which("java"), *map(str, others))):
        told = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
        if re.search(r'version "17\b', told):
            return java
    return None


def jars() -> Path:
    return cache_folder(f"cassandra-{VERSION}") / "lib"


def is_installed() -> bool:
    return jars().exists() and bool(find_java())


def install() -> None:
    if not find_java() or not (jars().exists() or shutil.which("mvn")):
        sys.exit(
            "with-cassandra needs Java 17 and Maven: apt install openjdk-17-jre-headless maven"
        )
    (folder := jars().parent).mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if jars().exists():
            return
        print(f"Installing Cassandra into {folder}, once.", file=sys.stderr)
        (folder / "pom.xml").write_text(_PROJECT)
        shutil.rmtree(folder / "begun", ignore_errors=True)
        command = ["mvn", "--batch-mode", "dependency:copy-dependencies"]
        command += ["-DoutputDirectory=begun", "-DincludeScope=runtime"]
        with (log := folder / "install.log").open("w") as output:
            if subprocess.call(command, cwd=folder, stdout=output, stderr=output):
                sys.exit(f"Cassandra did not install. See {log}.")
        (folder / "begun").rename(jars())


def _execute(host: str, port: int, statement: str) -> bool:
    """In version 4 of the protocol, so that the script needs no driver."""
    with socket.create_connection((host, port), 30) as line, line.makefile("rb") as replies:

        def ask(operation: int, body: bytes) -> int:
            line.sendall(struct.pack(">BBhBi", 4, 0, 0, operation, len(body)) + body)
            *_, answer, size = struct.unpack(">BBhBi", replies.read(9))
            replies.read(size)
            return int(answer)

        if ask(_STARTUP, b"\0\1\0\x0bCQL_VERSION\0\x053.0.0") == _AUTHENTICATE:
            token = f"\0{SUPERUSER}\0{SUPERUSER}".encode()
            ask(_AUTH_RESPONSE, len(token).to_bytes(4) + token)
        return ask(_QUERY, len(statement).to_bytes(4) + statement.encode() + b"\0\1\0") != _ERROR


class Server:
    """It keeps its data in `folder`, also when it is started again. `settings` are Cassandra's."""

    def __init__(
        self,
        folder: Path,
        port: int = 0,
        host: str = HOST,
        beside: "Server | None" = None,
        **settings: Any,
    ) -> None:
        """A node `beside` another joins its cluster, on the same ports of another `host`."""
        internal, spare = (beside.internal, beside.port) if beside else free_ports(2)
        self.folder, self.host = folder, host
        self.port: int = port or spare
        self.internal: int = internal
        seeds = [{"seeds": f"{HOST}:{internal}"}]
        usual = {
            "listen_address": host,
            "rpc_address": host,
            "storage_port": internal,
            "native_transport_port": self.port,
            "seed_provider": [
                {
                    "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                    "parameters": seeds,
                }
            ],
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "commitlog_sync": "periodic",
            "commitlog_sync_period": "10000ms",
            "num_tokens": 1,
            "auto_snapshot": False,
        }
        (folder / "cassandra.yaml").write_text(json.dumps(usual | settings))
        (folder / "logback.xml").write_text(_LOGGING)
        (folder / "triggers").mkdir()

    def _command(self) -> list[str]:
        folder = self.folder
        opened = (f"{module}/{name}" for module, own in _OPENED.items() for name in own.split())
        return [
            str(find_java()),
            *("-Xms1G", "-Xmx1G", "-XX:+UseParallelGC", "-XX:-UsePerfData"),
            f"-javaagent:{next(jars().glob('jamm-*.jar'))}",
            *(f"--add-opens={name}=ALL-UNNAMED" for name in opened),
            *(f"-Dcassandra{own}" for own in _PROPERTIES.split()),
            f"-Dcassandra.config={(folder / 'cassandra.yaml').as_uri()}",
            f"-Dcassandra.storagedir={folder}",
            f"-Dcassandra.triggers_dir={folder / 'triggers'}",
            f"-Dlogback.configurationFile={folder / 'logback.xml'}",
            f"-Djava.io.tmpdir={folder}",
            *("-Djava.net.preferIPv4Stack=true", "-Dchronicle.analytics.disable=true"),
            *("-cp", f"{jars()}/*", "org.apache.cassandra.service.CassandraDaemon"),
        ]

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen[bytes]]:
        """It is killed at the end. To keep all that was written, terminate it before."""
        replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
        create = f"CREATE KEYSPACE IF NOT EXISTS {KEYSPACE} WITH replication = {replication}"
        log, deadline = self.folder / "cassandra.log", time.monotonic() + START_LIMIT_S
        with (
            log.open("w") as output,
            daemon(self._command(), cwd=self.folder, stdout=output, stderr=output) as process,
        ):
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError, struct.error):
                    if _execute(self.host, self.port, create):
                        break
                time.sleep(0.1)
            else:
                tail = log.read_text(errors="replace").splitlines()[-20:]
                sys.exit("\n".join([*tail, "Cassandra did not start. Its log ends as above."]))
            yield process


def main() -> int:
    what = f"a private Cassandra on {HOST}:{PORT} with a keyspace `{KEYSPACE}`"
    failing = "the chance that a busy connection is dropped in each tenth of a second"
    arguments = parse_arguments("with-cassandra", what, failing)
    if arguments.installed:
        return 0 if is_installed() else 1
    install()
    if arguments.install:
        return 0
    try:  # or the command might reach someone else's server
        socket.create_server((HOST, PORT)).close()
    except OSError:
        sys.exit(f"with-cassandra needs the port {PORT} of {HOST}, which is taken.")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="feedrate-cassandra-"))
        is_proxied = arguments.latency is not None or arguments.fail is not None
        server = Server(Path(folder), 0 if is_proxied else PORT)
        stack.enter_context(server.running())
        if is_proxied:
            stack.enter_context(proxy("tcp", server.port, arguments, PORT))
        # Those of another server must not be sent to this one.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("CASSANDRA_")}
        return run(arguments.command, environment)


if __name__ == "__main__":
    sys.exit(main())
