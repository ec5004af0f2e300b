"""`loader.py`: a function that opens the recommended dataset for training."""

from typing import Any

from feedrate.bench.cells import copy_key, copy_name
from feedrate.loaders import OURS
from feedrate.report.recommendation import deciding
from feedrate.report.summary import Summary

_TEMPLATE = '''"""{about}

Run this file to print its rate.
"""

import time

import feedrate

PATH = {path!a}
SPLIT = {split!a}


def make_loader(split=None, rank=None, world_size=None):
    """Each pass is a new epoch. Ranks are detected when they are not given.

    Splits other than the one for training come in order, with no augmentation.
    """
    training = split is None or split.lower() == SPLIT.lower()
    return feedrate.Loader(
        PATH,
        split=SPLIT if split is None else split,
        workload={workload!a} if training else {otherwise!a},
        shuffle=training,
{arguments}        rank=rank,
        world_size=world_size,
    )


if __name__ == "__main__":
    loader, samples = make_loader(), 0
    next(iter(loader))
    start = time.perf_counter()
    while time.perf_counter() - start < 5:
        for batch in loader:
            samples += len(batch["index"])
            if time.perf_counter() - start >= 5:
                break
    print(f"{{samples / (time.perf_counter() - start):,.0f}} samples/s")
'''


def loader_code(
    summary: Summary,
    answer: dict[str, Any],
    given: dict[str, Any],
    split: str,
    function: str | None = None,
) -> str:
    """`given` are the Loader's arguments that come from the run's settings."""
    if answer["cell"] is None:
        return 'raise SystemExit("There is no recommendation. See report.html.")\n'
    about = f"The recommended loader: feedrate.Loader on the {copy_name(answer)} dataset."
    settings = answer["settings"]
    if answer["loader"] != OURS:
        about = (
            f"feedrate.Loader on the recommended dataset, {copy_name(answer)}.\n\n"
            f"The recommended loader is {answer['loader']}, for which no code is generated.\n"
            "Its settings are in recommendation.json."
        )
        same = (copy_key(answer), OURS)
        ours = (row for row in deciding(summary) if (copy_key(row), row["loader"]) == same)
        settings = next((row["settings"] for row in ours), {})
    if answer["stage_s"]:
        about += (
            f"\n\nIt was measured on the node's own disk, {answer['storage']}. "
            "At the start of a job,\ncopy PATH there, and point PATH at the copy."
        )
    if function:
        about += "\n\nOnly the training split goes through your function. The others get `eval`."
    values = {"batch_size": answer["batch_size"], **given, **settings}
    arguments = "".join(f"        {name}={value!a},\n" for name, value in values.items())
    work = {
        "workload": function if function and answer["workload"] == "train" else answer["workload"],
        "otherwise": answer["workload"].replace("train", "eval"),
    }
    return _TEMPLATE.format(
        about=about, path=answer["path"], arguments=arguments, split=split, **work
    )
