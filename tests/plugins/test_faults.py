"""A plugin that loses or alters data is found out. Each is the manual's example with one fault."""

import random
from itertools import islice

import pytest

import conforming
import feedrate
import making
from conforming import check, subject
from feedrate.bench import plugin_hosts
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.reader import Dataset
from feedrate.dataset.verify import verify

pytestmark = pytest.mark.slow


@pytest.fixture
def variant(tmp_path, monkeypatch):
    def install(more):
        code = conforming.example("python") + f"\nusual = dict(globals())\n{more}\n"
        return conforming.install(tmp_path / "site", monkeypatch, "altered", code)

    yield install
    plugin_hosts.close()


@pytest.fixture
def table(out):
    return making.table_of(out, [making.jpeg(n) for n in range(30)], [*range(30)])


def reading(change):
    lines = ("def read(*given):", "r = [*usual['read'](*given)]", change, "return r")
    return "\n    ".join(lines)


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (reading("r.pop()"), "does not hold 30 records"),
        (reading("r.append(r[0])"), "does not hold 30 records"),
        (reading("r.reverse()"), "is not in its place"),
        (reading("r[7]['image'] += b' '"), 'the image of "r'),
        (reading("r[7]['label'] = float(r[7]['label'])"), 'the label of "r'),
        (reading("r[7]['image'] = np.zeros((36, 48, 3), 'u1')"), 'the image of "r'),
        ("def write(records, folder):\n    import os; os.abort()", "ended with status"),
        ("def write(records, folder):\n    1 / 0", "SQLite: ZeroDivisionError"),
    ],
)
def test_a_copy_that_differs_is_left_unfinished(variant, table, out, fault, complaint):
    with pytest.raises(feedrate.FeedrateError, match=complaint):
        making.convert(table, variant(fault).name, out)
    assert [*making.snapshot(out / "data/altered")] == ["_feedrate/claim.json"]


FAULTY_LOADERS = """
class Rows(Rows):
    def __getitem__(self, index):
        record = super().__getitem__(index)
        if self.fault == "index":
            return record | {"index": (index + 1) % 30}
        if self.fault == "twice":
            return super().__getitem__(index or 1)
        return record | ({"label": 99} if self.fault == "label" and index == 3 else {})

def loader(task):
    (rows := Rows(task.path)).fault = task.settings["fault"]
    return task.data_loader(rows, **{"sampler": range(30)} if rows.fault == "order" else {})
"""


def test_a_loader_that_goes_wrong_fails_the_delivery_check(variant, table, out):
    plugin = variant(FAULTY_LOADERS)
    folder = making.convert(table, plugin.name, out)
    for fault, complaint in {
        "index": "another one's index",
        "twice": "came again",
        "label": "had the wrong label",
        "order": "not shuffled anew",
    }.items():
        outcome = check(subject(folder, plugin, "train", settings={"fault": fault}))
        assert outcome.status == "wrong" and complaint in outcome.reason


AS_PIXELS = """
import io
from feedrate.plugins import picture

def stored(value):
    if isinstance(value, bytes):
        np.save(file := io.BytesIO(), picture(value))
        return file.getvalue()
    return value

def pixels(record, flaw=0):
    return record | {"image": np.load(io.BytesIO(record["image"])) ^ np.uint8(flaw)}

def read(folder, fields):
    return map(pixels, usual["read"](folder, fields))

class Rows(Rows):
    def __getitem__(self, index):
        return pixels(super().__getitem__(index), self.flaw)

def loader(task):
    (rows := Rows(task.path)).flaw = task.settings.get("flaw", 0)
    return task.data_loader(rows)
"""


def test_images_stored_decoded_are_checked_by_their_pixels_and_the_row_says_so(variant, table, out):
    plugin = variant(AS_PIXELS)
    folder = making.convert(table, plugin.name, out)
    assert "30 images decoded" in check(subject(folder, plugin, "train")).value["note"]
    assert check(subject(folder, plugin, "train", settings={"flaw": 1})).status == "wrong"
    assert check(subject(folder, plugin, "raw")).status == "unsupported"


def test_damage_is_found_and_mended_and_the_users_files_stay(variant, table, out):
    plugin = variant("")
    folder = making.convert(table, plugin.name, out)
    (database,) = folder.glob("*/data.db")
    (notes := database.with_name("notes.txt")).write_text("mine")
    database.write_bytes(database.read_bytes()[:-1] + b"?")
    assert "data.db" in verify(Manifest.load(folder))[0]
    assert verify(Manifest.load(making.convert(table, plugin.name, out))) == []
    assert notes.read_text() == "mine"
    with pytest.raises(feedrate.FeedrateError, match="only its own library reads"):
        feedrate.Loader(folder)


def test_a_copy_is_written_anew_by_a_plugin_that_was_edited(variant, table, out):
    making.convert(table, variant("").name, out)
    with pytest.raises(feedrate.FeedrateError, match="ZeroDivisionError"):
        making.convert(table, variant("def write(*_): 1 / 0").name, out)


def test_ranks_of_the_code_to_take_home_make_equal_steps(variant, table, out):
    folder = making.convert(table, variant("").name, out)
    how = {"batch_size": 7, "world_size": 4, "settings": {"workers": 0}}
    ranks = [[*feedrate.plugin_loader(folder, "torch", rank=n, **how)] for n in range(4)]
    assert [*map(len, ranks)] == [2] * 4
    real = (batch["index"].tolist() for rank in ranks for batch in rank)
    assert sorted(index for indices in real for index in indices) == [*range(30)]
    single = how | {"batch_size": 1, "rank": 3}
    with pytest.raises(ValueError, match="cannot take equal steps"):
        next(iter(feedrate.plugin_loader(folder, "torch", **single)))
    for last_batch, size, sizes in (
        ("drop", 3, [3, 3]),
        ("partial", 3, [3, 3, 1]),
        ("drop", 8, []),
    ):
        loader = feedrate.plugin_loader(
            folder, "torch", last_batch=last_batch, **single | {"batch_size": size}
        )
        assert [len(batch["index"]) for batch in loader] == sizes
    for wrong in ({"rank": 4}, {"rank": 0, "workload": "trian"}, {"rank": 0, "settings": {"a": 1}}):
        with pytest.raises(ValueError, match=r"rank must be|unknown"):
            feedrate.plugin_loader(folder, "torch", **how | wrong)


def test_the_code_to_take_home_goes_to_any_epoch_and_stays_in_step_after_a_peek(
    variant, table, out
):
    folder = making.convert(table, variant("").name, out)
    how = {"batch_size": 4, "rank": 0, "world_size": 2, "settings": {"workers": 0}}
    straight, resumed = (feedrate.plugin_loader(folder, "torch", **how) for _ in range(2))

    def order(loader):
        return tuple(index for batch in loader for index in batch["index"].tolist())

    orders = [order(straight) for _ in range(4)]
    assert len({*orders}) == 4
    resumed.set_epoch(2)
    next(iter(resumed))
    assert [order(resumed), order(resumed)] == orders[2:]
    resumed.set_epoch(0)
    assert order(resumed) == orders[0]
    assert [order(islice(resumed, len(resumed))) for _ in range(3)] == orders[1:]


def test_a_resumed_training_gets_new_crops(variant, table, out):
    folder = making.convert(table, variant("").name, out)
    how = {"shuffle": False, "settings": {"workers": 0}, "view": {"modalities": "image"}}
    loader, seen = feedrate.plugin_loader(folder, "torch", batch_size=4, **how), set()
    for epoch in (0, 5, 9, 5):
        loader.set_epoch(epoch)
        seen.add(next(iter(loader))["image"].numpy().tobytes())
    assert len(seen) == 3


STREAM = """
def choices(task):
    return {"shuffle_buffer": [8]} if task.shuffle else {}

def loader(task):
    rows = Rows(task.path)
    cuts = ((0, 8), (8, 14), (14, 22), (22, 27), (27, %d))
    return [task.collate([rows[n] for n in range(*cut)]) for cut in cuts]
"""


@pytest.mark.parametrize("workload", ["raw", "eval"])
def test_a_stream_takes_as_many_steps_as_its_length_with_any_of_its_settings(
    variant, table, out, workload
):
    folder = making.convert(table, variant(STREAM % 30).name, out)
    how = {"batch_size": 8, "workload": workload, "shuffle": False}
    loader = feedrate.plugin_loader(folder, "torch", settings={"shuffle_buffer": 4}, **how)
    batches = [*loader]
    assert [len(batch["image"]) for batch in batches] == [8, 8, 8, 6] and len(loader) == 4
    assert sorted(n for batch in batches for n in batch["index"].tolist()) == [*range(30)]
    labels = Dataset(Manifest.load(folder), "train").labels
    for batch in batches:
        assert batch["label"].tolist() == labels[batch["index"]].tolist()
        if workload == "raw":
            assert [*map(bytes, batch["image"])] == [*map(making.jpeg, batch["label"].tolist())]
    with pytest.raises(ValueError, match='unknown setting "buffer"'):
        feedrate.plugin_loader(folder, "torch", settings={"buffer": 4}, **how)


def test_a_loader_that_loses_a_sample_in_training_raises(variant, table, out):
    folder = making.convert(table, variant(STREAM % 29).name, out)
    with pytest.raises(feedrate.FeedrateError, match="29 samples for 30"):
        [*islice(feedrate.plugin_loader(folder, "torch", batch_size=8), 4)]


IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor

def choices(task):
    return {"threads": [3]}

class Threaded:
    def __init__(self, task):
        self.task, self.rows = task, Rows(task.path)

    def __iter__(self):
        mine = [self.rows[n] for n in self.task.sampler]
        with ThreadPoolExecutor(3) as pool:
            yield from pool.map(self.task.collate, [mine[n : n + 4] for n in range(0, 15, 4)])

loader = Threaded
"""


@pytest.mark.filterwarnings("ignore:TileDB is a multithreading")
@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 2}, {"threads": 3}])
def test_the_seed_decides_what_a_function_draws(variant, table, out, settings, monkeypatch):
    folder = making.convert(table, variant(IN_THREADS * ("threads" in settings)).name, out)
    (out / "draws.py").write_text("import random\ndef f(sample):\n    return random.random()\n")
    how = {"batch_size": 4, "function": f"{out}/draws.py:f", "settings": settings}
    monkeypatch.setenv("WORLD_SIZE", "1")

    def drawn(rank):
        loader = feedrate.plugin_loader(folder, "torch", **how)  # older than its process group
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        return [value for batch in (*loader, *loader) for value in batch["image"].tolist()]

    before = random.getstate()
    first = drawn(0)
    assert first == drawn(0) and len({*first, *drawn(1)}) == 60 and random.getstate() == before
