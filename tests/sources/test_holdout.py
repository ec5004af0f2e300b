"""The source option `val_fraction`."""

from collections import Counter

import pytest

import making
from feedrate import FeedrateError
from feedrate.sources.scan.holdout import Holdout
from feedrate.sources.scan.list_folder import list_folder
from feedrate.sources.scan.parts import join_parts


def splits(source, out, fraction=0.25, seed=0):
    inventory, holdout = (
        list_folder(source, out / "scan", seed=seed),
        Holdout(fraction, out / "held"),
    )
    table = join_parts(inventory, 0, out / "t", out / "s.csv", holdout=holdout).table
    return {row.name: row.split for row in table.rows()}


def add(source, counts, start=0):
    making.write_files(source, [f"{c}/{start + n}.jpg" for c in counts for n in range(counts[c])])


def held_by_class(found):
    return Counter(name.split("/")[-2] for name, split in found.items() if split == "val")


def test_each_class_gives_its_share_whatever_the_seed(source, tmp_path):
    add(source, {"cat": 40, "dog": 8, "lone": 1})
    found = splits(source, tmp_path / "one")
    assert len(found) == 49 and held_by_class(found) == {"cat": 10, "dog": 2}
    assert splits(source, tmp_path / "other", seed=5) == found


def test_as_the_source_grows_no_sample_changes_its_split_and_the_shares_hold(source, out):
    add(source, {"cat": 8, "dog": 8})
    before = splits(source, out)
    add(source, {"cat": 32, "dog": 4, "newt": 4}, start=100)
    after = splits(source, out)
    assert before.items() <= after.items()
    assert held_by_class(after) == {"cat": 10, "dog": 3, "newt": 1}


def test_many_small_classes_give_the_share_in_all(out):
    groups = [(f"{label}/{n}", label) for label in range(2000) for n in range(3)]
    out.mkdir()
    assert len(Holdout(0.1, out / "held").choose(groups)) == pytest.approx(600, abs=60)


def test_a_test_split_stays_as_it_is(source, out):
    add(source, {"train/cat": 8, "test/cat": 3})
    assert Counter(splits(source, out).values()) == {"train": 6, "val": 2, "test": 3}


@pytest.mark.parametrize(
    ("counts", "message"),
    [({"train/cat": 4, "val/cat": 1}, "and no val"), ({"cat": 1, "dog": 1}, "holds out no sample")],
)
def test_what_cannot_be_held_out_is_refused(source, out, counts, message):
    add(source, counts)
    with pytest.raises(FeedrateError, match=message):
        splits(source, out)
