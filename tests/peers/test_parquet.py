import numpy as np
import pytest

import conforming
import feedrate
import making
from feedrate.bench.check import shuffling
from feedrate.errors import Unsupported
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming

pytestmark = pytest.mark.slow


@pytest.fixture
def plugin():
    return conforming.installed("parquet")


def _arrays(out, count, shard_size):
    schema = Schema((Field("image", "array", dtype="<i2", shape=(2, 3)),))
    images = np.random.default_rng(0).integers(-999, 999, (count, 2, 3), np.int16)
    records = (Incoming(f"r{n}", {"image": image}) for n, image in enumerate(images))
    table = making.spool(records, schema, out / "staging", out / "table")
    return making.convert(table, "parquet", out, shard_size)


@pytest.mark.parametrize(("count", "shard_size"), [(3000, None), (30, 1 << 20)])
def test_a_stream_is_whole_and_mixed_with_more_row_groups_than_workers_or_fewer(
    plugin, out, count, shard_size
):
    settings = {"streaming": True, "workers": 2}
    one = conforming.subject(_arrays(out, count, shard_size), plugin, "train", settings=settings)
    outcome = conforming.check(one)
    assert outcome.status == "ok", outcome.reason
    assert shuffling.admitted(outcome.value["shuffle_quality"])


def _indices(_, folder, world_size):
    how = {"workload": "raw", "world_size": world_size, "settings": {"streaming": True}}
    ranks = [feedrate.plugin_loader(folder, "torch", rank=n, **how) for n in range(world_size)]
    return sorted(n for own in ranks for batch in own for n in batch["index"].tolist())


@pytest.mark.parametrize("world_size", [1, 2])
def test_ranks_that_ask_for_a_stream_share_an_epoch_and_leave_no_cache(
    plugin, out, tmp_path_factory, monkeypatch, world_size
):
    monkeypatch.setenv("HF_HOME", str(home := tmp_path_factory.mktemp("home")))
    folder = _arrays(out, 30, None)
    assert conforming.call(plugin, _indices, folder, world_size) == [*range(30)]
    assert not any(home.iterdir())


def test_a_path_that_it_would_take_for_a_chain_of_urls_is_refused(plugin, out):
    with pytest.raises(Unsupported, match="::"):
        _arrays(out / "a::b", 3, None)
