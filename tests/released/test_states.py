"""A loader state that a release saved resumes with the samples that the release gave next."""

from itertools import chain

import pytest

import feedrate
from released.archives import RELEASES, notes

CASES = [(release, name) for release in RELEASES for name in notes(release)["loaders"]]


@pytest.mark.parametrize(("release", "name"), CASES)
def test_every_position_resumes_on_every_rank(unpacked, release, name):
    case = notes(release)["loaders"][name]
    folder, arguments = unpacked(release) / "datasets" / case["dataset"], case["arguments"]
    for saved in case["saved"]:
        for rank, passes in enumerate(saved["passes"]):
            ranked = {"rank": rank} if "world_size" in arguments else {}
            # As the release's default was, and as it is now: that may cut the last batches anew.
            for how in ({"last_batch": saved["state"]["last_batch"]}, {}):
                loader = feedrate.Loader(folder, **arguments | how, **ranked)
                loader.load_state_dict(saved["state"])
                for expected in passes:
                    batches, where = [b["index"].tolist() for b in loader], (saved["state"], rank)
                    assert [*chain(*batches)] == [*chain(*expected)], where
                    assert batches == expected or not how, where
