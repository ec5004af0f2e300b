import gc
import json
import multiprocessing
import os
import subprocess
import sys
from functools import cache
from itertools import islice
from pathlib import Path
from secrets import token_hex

import pytest
from hypothesis import HealthCheck, settings

from feedrate.bench import isolation
from feedrate.formats import default_formats
from feedrate.storage import S3Path
from proxying import Proxies

# No test may reach the AWS account of whoever runs it.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
os.environ |= {"AWS_ENDPOINT_URL": "http://127.0.0.1:9", "AWS_EC2_METADATA_DISABLED": "true"}
os.environ.pop("S3_SERVER_PID", None)
os.environ["FEEDRATE_PATIENCE"] = "0"  # the other tests are a load that never ends

_STARTUP = str(Path(__file__).with_name("support") / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.getenv("PYTHONPATH"), _STARTUP)))

# Each of hundreds of fresh processes would import these for the tests' own modules.
_FOR_TESTS = ["pytest", "feedrate.dataset.convert", "feedrate.sources.scan.parts"]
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


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests marked exhaustive")


def pytest_itemcollected(item):
    if "s3_server" in item.fixturenames:
        item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """It imports every library. The collector would look through them all, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Each worker starts with its share of the slow tests, so that none ends alone with one."""
    if not config.getoption("--all"):
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]
    if not (workers := getattr(config, "workerinput", {}).get("workercount")):
        return
    # Whole files, whose tests may share a fixture.
    slow = [*dict.fromkeys(item.path for item in items if item.get_closest_marker("slow"))]
    quick = (item for item in items if item.path not in slow)
    ordered = []
    for worker in range(workers):  # xdist gives each an equal run of the list
        size = (len(items) - len(ordered)) // (workers - worker)
        own = [item for item in items if item.path in slow[worker::workers]]
        ordered += [*own, *islice(quick, max(0, size - len(own)))]
    items[:] = [*ordered, *quick]


@pytest.fixture(params=default_formats())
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
    folders = {
        name: making.convert(table, name, root, shard_size=20_500) for name in default_formats()
    }
    return folders, {name: (data, int(name[5])) for name, data in files.items()}


@pytest.fixture(scope="session")
def s3_server():
    """The variables of a real server, which lives until its input has a line or is closed."""
    script = Path(__file__).parents[1] / "scripts/with-s3"
    if subprocess.run([script, "--installed"]).returncode:
        pytest.skip("no S3 server: run scripts/with-s3 --install")
    tell = "import os, json; print(json.dumps({**os.environ}), flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([script, sys.executable, "-c", tell], **pipes) as server:
        yield {k: v for k, v in json.loads(server.stdout.readline()).items() if k[:4] == "AWS_"}
        server.stdin.write(b"\n")  # a forked worker of some test may still hold the pipe open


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
