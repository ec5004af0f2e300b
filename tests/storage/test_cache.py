"""`cache=` keeps what was read from S3, within its size, and serves only the right bytes."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import feedrate
from feedrate.formats.variants import DEFAULTS, Options
from making import convert, table_of
from running import with_small_tmpfs

pytestmark = pytest.mark.slow


def payloads(seed):
    return [np.random.default_rng([seed, n]).bytes(n % 7 * 3000) for n in range(60)]


def on_s3(out, prefix, seed=0, format="tar", options=DEFAULTS):
    table = table_of(out / str(seed), payloads(seed))
    return str(convert(table, format, out, 100_000, options=options, storage=prefix))


def epoch(loader):
    return sorted(bytes(image) for batch in loader for image in batch["image"])


def bytes_read(loader, proxy, seed=0):
    before = proxy.sent
    assert epoch(loader) == sorted(payloads(seed))
    return proxy.sent - before


def held(folder):
    return sum(512 * path.stat().st_blocks for path in folder.iterdir())


@pytest.mark.parametrize(
    ("format", "options"), [("tar", DEFAULTS), ("files", DEFAULTS), ("zarr", Options("zstd"))]
)
def test_later_epochs_and_loaders_read_from_the_disk(out, prefix, proxy, format, options):
    url = on_s3(out, prefix, format=format, options=options)
    loader = feedrate.Loader(url, 8, "raw", cache=out / "cache")
    assert bytes_read(loader, proxy) > 500_000
    for own in (loader, pickle.loads(pickle.dumps(loader))):
        assert bytes_read(own, proxy) < 20_000


def test_the_ranks_of_a_node_share_it(out, prefix, proxy):
    url, how = on_s3(out, prefix), {"cache": out / "cache", "world_size": 3, "shuffle_buffer": 8}
    with ThreadPoolExecutor(3) as pool:
        parts = pool.map(lambda n: epoch(feedrate.Loader(url, 8, "raw", rank=n, **how)), range(3))
        assert sorted(image for part in parts for image in part) == sorted(payloads(0))
    assert bytes_read(feedrate.Loader(url, 8, "raw", cache=out / "cache"), proxy) < 20_000


def test_damage_is_fetched_again_even_without_verify(out, prefix, proxy):
    loader = feedrate.Loader(on_s3(out, prefix), 8, "raw", cache=out / "cache", verify=False)
    epoch(loader)
    with open(next(out.glob("cache/*.data")), "r+b") as file:
        file.write(b"x" * 100_000)
        file.truncate(400_000)
    assert bytes_read(loader, proxy) > 200_000 > 10 * bytes_read(loader, proxy)


def test_it_stays_within_its_size_and_another_version_gets_its_own_bytes(out, prefix, proxy):
    folder, url = out / "cache", on_s3(out, prefix)
    folder.mkdir()
    (folder / "mine.data").write_bytes(b"mine")
    for seed in (0, 1):
        on_s3(out, prefix, seed)
        loader = feedrate.Loader(url, 8, "raw", cache=folder, cache_size="300KB")
        first, second = (bytes_read(loader, proxy, seed) for _ in range(2))
        assert second < 0.6 * first and 250_000 < held(folder) < 320_000
        del loader
    assert (folder / "mine.data").read_bytes() == b"mine"


def test_an_entry_that_is_in_use_keeps_its_room(out, prefix, proxy):
    how = {"cache": out / "cache", "cache_size": 600_000}
    loaders = [feedrate.Loader(on_s3(out, prefix / str(n), n), 8, "raw", **how) for n in range(2)]
    for seed in (0, 1, 0):
        read = bytes_read(loaders[seed], proxy, seed)
    assert read < 20_000 and held(out / "cache") < 630_000


@pytest.mark.parametrize("filled", [0, 200_000])
def test_a_full_disk_only_slows_it(out, prefix, filled):
    url, disk = on_s3(out, prefix), out / "disk"
    disk.mkdir()
    (out / "read.py").write_text(
        "import feedrate\n"
        f"loader = feedrate.Loader({url!r}, 8, 'raw', cache='disk', cache_size='1GB')\n"
        "print([sum(len(image) for b in loader for image in b['image']) for _ in range(2)])"
    )
    script = f"head -c {filled} /dev/zero >disk/other; {sys.executable} read.py"
    if not (result := with_small_tmpfs(disk, "128k", script, out)):
        pytest.skip("cannot mount a small disk here")
    assert str(2 * [sum(map(len, payloads(0)))]) in result.text and not result.code


def test_it_is_refused_where_it_cannot_apply(hundred_and_three, out):
    with pytest.raises(ValueError, match="cache is for a dataset on S3"):
        feedrate.Loader(hundred_and_three[0]["tar"], cache=out)
