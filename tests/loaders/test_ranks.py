"""Every pair of format and loader, over several ranks."""

from collections import Counter

import pytest

from feedrate.adapters import LOADERS
from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import TrialConfig
from making import FORMATS, convert, table_of
from probing import each_rank

# Samples, shards, batch size and ranks.
CASES = [(26, 5, 6, 4), (103, 11, 16, 2), (34, 17, 4, 2), (26, 2, 6, 4), (103, 11, 4, 100)]
PAIRS = [(format, loader, {}) for format in FORMATS for loader in LOADERS]
PAIRS += [("tar", "torch", {"library": "webdataset"}), ("tar", "feedrate", {"shuffle_buffer": 9})]


pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    made = {}

    def dataset(format, samples, shards):
        if (format, samples, shards) not in made:
            out = tmp_path_factory.mktemp("ranks")
            table = table_of(out, [bytes([n]) * 984 for n in range(samples)], [*range(samples)])
            made[format, samples, shards] = convert(
                table, format, out, 1000 * -(-samples // shards)
            )
        return made[format, samples, shards]

    return dataset


@pytest.mark.parametrize(("format", "loader", "settings"), PAIRS)
def test_every_sample_arrives_once_over_all_ranks(datasets, format, loader, settings):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    for samples, shards, batch_size, ranks in CASES:
        workers = {"workers": 2 if ranks == 2 else 0} if loader == "torch" else {}
        work = (loader, "raw", batch_size, 0, 2, settings | workers)
        subject = TrialConfig(datasets(format, samples, shards), *work, world_size=ranks)
        outcome = isolated(each_rank, subject, timeout=120)
        assert outcome.status == "ok", outcome.reason
        for epoch in outcome.value:
            came = Counter(sample for own, _ in epoch for sample in own)
            assert came == Counter((bytes([n]) * 984, n) for n in range(samples)), (samples, ranks)
            assert all(len(own) == promised > 0 for own, promised in epoch)
        assert ranks > 2 or outcome.value[0] != outcome.value[1]
