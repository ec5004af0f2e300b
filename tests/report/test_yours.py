"""The verdict beside the user's own loader."""

import numpy as np
import pytest

import made_up
from feedrate.adapters.yours import arrays_in
from feedrate.report.recommendation import finalists
from feedrate.report.verdict import verdict
from made_up import trials

UNCHECKED = "its samples were not checked"


def judged(yours, **row):
    rows = trials("tar", "feedrate", 900) + trials("files", "torch", 300)
    summary, answer, _, facts = made_up.results(rows + trials("files", "yours", yours, **row))
    facts |= {"gone": [], "other_load": 0, "source_bytes": 1}
    facts["copies"] = [copy | {"record_bytes": 1e5} for copy in facts["copies"]]
    answer["cost"] = None
    return summary, answer, verdict(summary, answer, facts)


@pytest.mark.parametrize(
    ("rate", "start"),
    [(250, "3.6× your loader: use tar"), (890, "Keep your loader"), (2000, "Keep your loader")],
)
def test_it_leads_with_the_gain_or_says_that_there_is_none(rate, start):
    summary, answer, words = judged(rate, reason=UNCHECKED)
    assert words.headline.lower().startswith(start.lower().replace("tar", "webdataset tar"))
    assert UNCHECKED in words.reasons[0] and answer["loader"] == "feedrate"
    assert answer["speedup_vs_files"] == pytest.approx(3)  # its row is not one of loose files
    assert "yours" in {row["loader"] for row in finalists(summary)}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"reason": f"{UNCHECKED}; it gives uint8 [1], and the recipe uint8 [2]"}, "other work"),
        ({"status": "failed", "reason": "KeyError: 3"}, "has no rate: KeyError: 3"),
    ],
)
def test_it_claims_no_gain_over_other_work_or_a_failure(row, words):
    _, answer, said = judged(250, **row)
    assert answer["speedup_vs_yours"] is None and "your loader" not in said.headline
    assert words in said.reasons[0]


@pytest.mark.parametrize(
    "batch",
    [
        (np.zeros((5, 3, 8, 8)), np.zeros(5)),
        {"pixel_values": np.zeros((5, 3, 8, 8)), "names": ["a"] * 5},
        [[np.zeros((5, 3, 8, 8))] * 2, np.zeros(5)],
        ((np.zeros((3, 8, 8)),) * 5, ({"boxes": np.zeros((2, 4))},) * 5),
    ],
)
def test_the_samples_are_counted_in_any_usual_kind_of_batch(batch):
    assert len(next(arrays_in(batch))) == 5
