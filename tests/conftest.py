import pytest
from hypothesis import HealthCheck, settings

from feedrate.formats import FORMATS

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
