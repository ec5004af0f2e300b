"""The defaults of `feedrate.Loader` on a large dataset."""

import os

import pytest

import feedrate
from feedrate import machine
from feedrate.bench.check import shuffling
from feedrate.bench.timing import cache
from feedrate.loader import read_ahead
from making import convert, table_of

COUNT = 1500


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    table = table_of(root, [b"%1000d" % n for n in range(COUNT)])
    return {name: convert(table, name, root) for name in ("files", "tar", "tiledb")}


@pytest.fixture(autouse=True)
def at_a_thousandth(monkeypatch):
    monkeypatch.setattr(read_ahead, "_LARGE_BYTES", 1 << 20)
    monkeypatch.setattr(read_ahead, "_WINDOW_BYTES", 1 << 18)


def loader(monkeypatch, folder, memory, **options):
    monkeypatch.setattr(machine, "cache_memory", lambda: memory)
    return feedrate.Loader(folder, 16, "raw", **options)


def order(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


@pytest.mark.parametrize("name", ["tar", "tiledb"])
def test_memory_decides_how_it_reads_and_never_the_order(folders, monkeypatch, name):
    paths = [
        os.fsencode(p) for p in folders[name].rglob("*") if p.name.endswith((".tar", "_var.tdb"))
    ]
    can_evict, orders = not cache.doubts(paths)["cold"], []
    for memory in (1e9, 1e6):
        own = loader(monkeypatch, folders[name], memory)
        cache.evict(paths)
        orders.append([order(own), order(own)])
        assert not can_evict or (cache.resident(paths) == 0) == (memory == 1e6)
    assert orders[0] == orders[1] and sorted(orders[0][0]) == [*range(COUNT)]
    sizes = [16] * (COUNT // 16) + [COUNT % 16]
    assert shuffling.quality(orders[0], [sizes, sizes]) > 0.9


@pytest.mark.parametrize(
    ("saved", "options"), [("tar", {}), ("files", {}), ("tar", {"direct": False})]
)
def test_a_state_resumes_in_its_own_order_on_any_machine(folders, monkeypatch, saved, options):
    first = loader(monkeypatch, folders[saved], 1e9, **options)
    batches = iter(first)
    next(batches), next(batches)
    state = first.state_dict()
    assert bool(state["shuffle_buffer"]) == (saved == "tar" and not options)
    rest = order(batches)
    for name in ("tar", "files"):
        (second := loader(monkeypatch, folders[name], 1e6)).load_state_dict(state)
        assert order(second) == rest


@pytest.mark.parametrize(
    "options", [{"weights": [1] * COUNT}, {"indices": range(100)}, {"shuffle_buffer": 0}]
)
def test_weights_and_small_subsets_keep_the_full_permutation(folders, monkeypatch, options):
    orders = (order(loader(monkeypatch, folders[f], 1e6, **options)) for f in ("tar", "files"))
    assert next(orders) == next(orders)
