import json
import multiprocessing
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from secrets import token_hex

import pytest
from hypothesis import HealthCheck, settings

from feedrate.bench import isolation
from feedrate.formats import FORMATS
from feedrate.storage import S3Path
from proxying import Proxies

# No test may reach the AWS account of whoever runs it.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
os.environ |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ.pop("S3_SERVER_PID", None)

# Each of hundreds of fresh processes would import these for the tests' own modules.
_FOR_TESTS = ["pytest", "feedrate.formats.convert", "feedrate.sources.scan"]
isolation._context().set_forkserver_preload([*_FOR_TESTS, "feedrate.bench.preload"])

pytest.register_assert_rewrite("making", "running")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=FORMATS)
def format(request):
    return request.param


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture(scope="session")
def hundred_and_three(tmp_path_factory):
    """103 samples sorted by class, 10 a shard, in every format: the folders and what they hold."""
    import making

    root = tmp_path_factory.mktemp("hundred and three #1")
    files = {f"class{n // 11}/{n:03d}.jpg": making.jpeg(n).ljust(2000, b"\0") for n in range(103)}
    making.write_files(root / "source", files)
    table, _ = making.scan(root / "source", root)
    folders = {name: making.convert(table, name, root, shard_size=20_500) for name in FORMATS}
    return folders, {name: (data, int(name[5])) for name, data in files.items()}


@pytest.fixture(scope="session")
def s3_server():
    """The variables of a real server, which lives for as long as its input is open."""
    script = Path(__file__).parents[1] / "scripts/with-s3"
    if subprocess.run([script, "--installed"]).returncode:
        pytest.skip("no S3 server: run scripts/with-s3 --install")
    tell = "import os, json, sys; print(json.dumps({**os.environ}), flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([script, sys.executable, "-c", tell], **pipes) as server:
        yield {k: v for k, v in json.loads(server.stdout.readline()).items() if k[:4] == "AWS_"}


@pytest.fixture(scope="session")
def proxies():
    with Proxies(ctx=multiprocessing.get_context("spawn")) as manager:
        yield manager


@pytest.fixture
def proxy(s3_server, proxies, monkeypatch):
    between = proxies.to(int(s3_server["AWS_ENDPOINT_URL"].rpartition(":")[2]))
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{between.port}")
    yield between
    between.stop()


@pytest.fixture
def prefix(proxy):
    return S3Path("feedrate", f"é +{token_hex(4)}")


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Gives the folder of a content, as `contents` makes it, in a format."""
    import contents
    import making

    @cache
    def table(content):
        root = tmp_path_factory.mktemp(content)
        return contents.table_of(content, root), root

    return cache(
        lambda content, format: making.convert(table(content)[0], format, table(content)[1])
    )
