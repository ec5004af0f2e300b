"""The diagnosis's trials: each runs on every content, and the paced consumer counts right."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import feedrate
from contents import subject, table_of
from feedrate.adapters import LOADERS
from feedrate.bench import entry
from feedrate.bench.diagnosis import copies, labels
from feedrate.bench.diagnosis.pacing import PacedConsumer
from feedrate.bench.isolation import isolated
from feedrate.bench.timing.trial import combine
from feedrate.bench.trial_config import search_space
from feedrate.errors import Unsupported
from feedrate.media.decoding import open_image
from feedrate.records.fields import Field, Schema
from feedrate.sources.reading import Incoming
from making import encoded, scan, spool, write_files


class Line:
    """A loader that works ahead into a queue, on a clock that the test moves."""

    queue, own_batches = 2, 0

    def __init__(self, rate, batches, epoch_start_s=0.0):
        self.each_s, self.batches, self.epoch_start_s = 10 / rate, batches, epoch_start_s
        self.now, self.epochs = 0.0, 0

    def __iter__(self):
        made, taken = self.now + self.epoch_start_s, [0.0] * self.queue
        self.epochs += 1
        for _ in range(self.batches):
            made = max(made, taken.pop(0)) + self.each_s
            self.now = max(self.now + 1e-9, made)
            taken.append(self.now)
            yield {"image": [memoryview(b"x")] * 10}

    def sleep(self, seconds):
        self.now += seconds + 0.001  # as a real one runs over

    def paced(self, target, full_epoch=0, most_s=60, cold=False, ranks=1):
        task = SimpleNamespace(indices=range(10 * self.batches), batches=self.batches, cold=cold)
        vars(task).update(batch_size=10, world_size=ranks, served=False, own=10 * self.batches)
        rate = 10 / self.each_s * ranks
        return PacedConsumer(target, rate, most_s, full_epoch, lambda: self.now, self.sleep)(
            self, task
        )


@pytest.mark.parametrize(("rate", "target"), [(100, 400), (100, 125), (100, 100), (9000, 10_000)])
def test_utilisation_is_the_share_of_the_target_that_a_slow_loader_gives(rate, target):
    found = Line(rate, 100_000, epoch_start_s=30).paced(target)
    assert found["utilisation"] == pytest.approx(rate / target, abs=0.01)
    assert found["first_batch_s"] == pytest.approx(30 + 10 / rate)
    if rate < 0.9 * target:
        assert found["stalls"] == found["steps"] >= 16


def test_each_rank_takes_its_share_of_the_target_and_the_slowest_counts():
    ranks = [Line(rate, 1000).paced(400, ranks=2) for rate in (500, 100)]
    assert [rank["utilisation"] for rank in ranks] == pytest.approx([1, 0.5], abs=0.01)
    total = combine([rank | {"mb_per_s": 1, "note": "", "doubt": ""} for rank in ranks], False)
    assert (total["utilisation"], total["stalls"]) == (ranks[1]["utilisation"], ranks[1]["steps"])


def test_the_start_of_an_epoch_stalls_as_often_as_it_would_in_training():
    whole, part = (Line(1000, 8, 0.39).paced(100, full_epoch=size) for size in (80, 80_000))
    assert whole["utilisation"] == pytest.approx(0.8 / 1.2, abs=0.01) and whole["stalls"] == 2
    assert part["utilisation"] > 0.99
    cut_short = Line(1000, 8, 0.39).paced(100, most_s=1.8)
    assert (cut_short["steps"], cut_short["utilisation"]) == (
        14,
        pytest.approx(0.8 / 1.2, abs=0.01),
    )


def test_a_slow_model_does_not_make_a_long_trial():
    line = Line(1000, 1000)
    assert line.paced(0.01, most_s=4)["utilisation"] > 0.999 and line.now < 5


def test_a_cold_trial_ends_before_its_data_comes_round_again():
    line = Line(100, 6)
    assert (line.paced(200, cold=True)["steps"], line.epochs) == (5, 1)
    with pytest.raises(Unsupported, match="one batch"):
        Line(100, 1).paced(200, cold=True)


def _ceilings(subjects, names):
    settled = (replace(one, settings=search_space(one).first_guess) for one in subjects)
    return [entry.ceiling(one, name, 0.02) for one in settled for name in names]


@pytest.mark.parametrize("loader", LOADERS)
def test_decoding_and_handing_over_are_measured_for_every_content(stored, loader):
    contents = ("mixed", "few images", "audio", "coco", "clips")
    subjects = [subject(stored(content, "tar"), loader, "train", 4) for content in contents]
    outcome = isolated(_ceilings, subjects, [labels.DECODING, labels.HANDOVER], timeout=60)
    assert outcome.status == "ok", outcome.reason
    assert all(found["samples_per_s"] > 0 for found in outcome.value)
    handed = outcome.value[1]["mb_per_s"] * 1e6 / outcome.value[1]["samples_per_s"]
    assert handed == pytest.approx(3 * 224 * 224, rel=0.01)


def test_the_storage_is_measured_in_every_format(stored, format):
    subjects = [subject(stored("audio", format), "feedrate", "raw")]
    names = [labels.BANDWIDTH, labels.OPENS if format == "files" else labels.READS]
    outcome = isolated(_ceilings, subjects, names, timeout=60)
    assert outcome.status == "ok", outcome.reason
    assert outcome.value[0]["mb_per_s"] > 0 and outcome.value[1]["requests_per_s"] > 0


@pytest.mark.parametrize("format", ["files", "tar"])
def test_a_trial_copy_is_shrunk_and_leaves_only_what_is_not_ours(source, tmp_path, format):
    from PIL import Image

    write_files(source, {f"a/{n}.jpg": encoded(Image.new("L", (600, 400), n)) for n in range(3)})
    table, folder = scan(source, tmp_path)[0], tmp_path / "trial"
    copies.make(table, copies.TrialCopy(format, 0, 7, 7, shrunk=True), folder, tmp_path / "work")
    assert [open_image(r["image"])[0].size for r in feedrate.open(folder)] == [(384, 256)] * 7
    (folder / "mine.txt").touch()
    copies.remove(folder)
    assert [path.name for path in folder.iterdir()] == ["mine.txt"]


def test_a_trial_copy_is_held_to_its_size_or_left_out(tmp_path, monkeypatch):
    table, where = table_of("mixed", tmp_path), (tmp_path / "trial", tmp_path / "trial work")
    monkeypatch.setattr(copies, "_MOST_BYTES", 20.5 * table.bytes / len(table))
    copies.make(table, copies.TrialCopy("tar", 0, 45, least=20), *where)
    assert len(feedrate.open(where[0])) == 20
    with pytest.raises(Unsupported, match="a fair trial needs"):
        copies.make(table, copies.TrialCopy("tar", 0, 45, least=21), *where)


def test_bytes_that_are_only_called_image_are_not_shrunk(tmp_path):
    schema = Schema((Field("image", "bytes"),))
    table = spool([Incoming("a", {"image": b"no picture"})], schema, tmp_path / "s", tmp_path / "t")
    assert not copies.can_shrink(table) and copies.can_shrink(table_of("mixed", tmp_path / "mixed"))


def test_images_that_are_small_already_or_tied_to_boxes_are_not_shrunk(tmp_path):
    assert not copies.can_shrink(table_of("coco", tmp_path / "coco"))
    table, recipe = table_of("mixed", tmp_path), copies.TrialCopy("tar", 0, 9, 9, shrunk=True)
    with pytest.raises(Unsupported, match="small already"):
        copies.make(table, recipe, tmp_path / "trial", tmp_path / "trial work")
