"""LitData's workers each count epochs, and it takes braces in a path for the time."""

import shutil
from itertools import islice

import conforming
import feedrate
import making


def cut_into_six_chunks(split):
    from litdata import StreamingDataset
    from litdata.streaming import Cache

    rows = [*StreamingDataset(split)]
    shutil.rmtree(split)
    cache = Cache(split, chunk_size=5)
    for number, row in enumerate(rows):
        cache[number] = row
    cache.done()
    cache.merge()


def after_an_epoch_cut_short(_, folder):
    cut_into_six_chunks(folder / "train")
    settings = {"workers": 2, "prefetch": 1}
    loader = feedrate.plugin_loader(
        folder, "torch", workload="raw", batch_size=4, settings=settings
    )
    pairs = []
    for taken in (2, 6):  # after six batches, only one worker has finished
        cut = [n for batch in islice(loader, taken) for n in batch["index"].tolist()]
        pairs.append((cut, [n for batch in loader for n in batch["index"].tolist()]))
    loader.close()
    return pairs


def test_an_epoch_is_whole_and_new_after_one_that_was_cut_short(tmp_path):
    plugin, out = conforming.installed("litdata"), tmp_path / "{%Y}"
    folder = making.convert(making.table_of(out, [b"%d" % n for n in range(30)]), "litdata", out)
    for cut, whole in conforming.call(plugin, after_an_epoch_cut_short, folder):
        assert sorted(whole) == [*range(30)]
        assert whole[:4] != cut[:4]
