"""Merging spans into requests, and the order that lets them merge."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from feedrate.loader.order import LAST_BATCH, rank_runs, share
from feedrate.records.ranges import copy, merge
from feedrate.records.spans import SPAN

FILES = [np.random.default_rng(n).bytes(300) for n in range(3)]


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 250), st.integers(1, 50)), max_size=30),
    st.integers(0, 40),
    st.integers(1, 300),
)
def test_every_span_is_found_in_the_merged_ranges(spans, gap, largest):
    merged = merge(np.array(spans, SPAN), gap, largest)
    data = b"".join(FILES[file][at : at + size] for file, at, size in merged.ranges.tolist())
    for (file, at, size), start in zip(spans, merged.starts, strict=True):
        assert data[start : start + size] == FILES[file][at : at + size]
    assert all(merged.ranges["length"] < largest + 50)


def test_neighbours_merge_and_others_do_not():
    spans = np.array([(0, 14, 6), (1, 20, 5), (0, 0, 10), (0, 25, 5)], SPAN)
    assert merge(spans, gap=4).ranges.tolist() == [(0, 0, 20), (0, 25, 5), (1, 20, 5)]


def copy_in_python(source, starts, lengths, target, places):
    lengths, end = np.maximum(lengths, 0), 0
    places = np.cumsum(lengths) - lengths if places is None else places
    for start, length, place in zip(starts, lengths, places, strict=True):
        if length:
            if min(start, place, len(source) - start - length, len(target) - place - length) < 0:
                raise ValueError
            target[place : (end := place + length)] = source[start : start + length]
    return end


@given(st.lists(st.tuples(*[st.integers(-2, n) for n in (60, 20, 60)]), max_size=5), st.booleans())
def test_the_kernel_copies_and_refuses_as_python_does(pieces, placed):
    source = np.arange(1, 61, dtype=np.uint8)
    starts, lengths, places = np.array(pieces, np.int64).reshape(-1, 3).T

    def copied(function):
        target = np.zeros(70, np.uint8)
        try:
            end = function(source, starts, lengths, target[:60], places if placed else None)
        except ValueError:
            end = None
        assert not target[60:].any()
        return end, target.tolist()

    assert copied(copy) == copied(copy_in_python)


@given(
    *(st.integers(1, most) for most in (200, 12, 9, 70)),
    st.integers(1, 20) | st.sets(st.integers(0, 200)),
    st.sampled_from(LAST_BATCH),
)
def test_runs_give_each_sample_once_over_all_ranks(records, ranks, batch, window, run, last):
    real = []
    if isinstance(run, set):
        run = np.array(sorted({0, *(start for start in run if start < records)}))
    for rank in range(ranks):
        count = share(records, batch, rank, ranks, last)
        order = rank_runs(records, 5, 1, rank, ranks, count, window, run).tolist()
        assert len(order) == count and all(0 <= index < records for index in order)
        real += order[: len(range(rank, records, ranks))]
    dropped = records % (ranks * batch) if last == "drop" else 0
    assert len(real) == len(set(real)) == records - dropped


def test_a_window_holds_few_runs_and_the_next_epoch_others():
    first, second = (rank_runs(10_000, 0, e, 0, 1, 10_000, 800, 50)[:800] for e in (0, 1))
    assert 10 < (np.diff(np.sort(first)) > 1).sum() <= 17
    assert len(set(first) & set(second)) < 400 and (np.abs(np.diff(first)) == 1).sum() < 20
