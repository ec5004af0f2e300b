"""Drives any loader in a fresh process, as the benchmark does, and brings back what it gave."""

from dataclasses import replace

import pytest

from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import TrialConfig, search_space
from feedrate.loader.batch import CHOSEN, STORED
from feedrate.records.windows import ReadOptions


def _epochs(subject, count):
    defaults = search_space(subject).first_guess
    task = replace(subject, settings=defaults | subject.settings).task(proof=True)
    with subject.adapter.feed(task) as feed:
        held = [list(feed) for _ in range(count)]  # every batch is held until the end
        return [[_samples(batch) for batch in epoch] for epoch in held]


def _samples(batch):
    count = len(batch["image"])
    labels = batch["label"].tolist() if "label" in batch else [None] * count
    if STORED not in batch:
        return list(zip(map(bytes, batch["image"]), labels, strict=True))
    stored = [bytes(data) for (data,) in batch[STORED]]
    pixels = batch["image"].permute(0, 2, 3, 1).numpy().copy()
    return list(zip(stored, labels, batch[CHOSEN], pixels, strict=True))


def attempt(
    folder, loader, workload="raw", batch_size=16, count=1, access="shuffled", size=224, **settings
):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    subject = TrialConfig(
        folder, loader, workload, batch_size, 0, 2, settings, access, view=ReadOptions(size=size)
    )
    return isolated(_epochs, subject, count, timeout=120)


def epochs(*arguments, **options):
    """Epochs of batches of samples. A sample is its bytes and label; then its crop and pixels."""
    outcome = attempt(*arguments, **options)
    assert outcome.status == "ok", outcome.reason
    return outcome.value


def _each(subjects):
    return [_epochs(subject, 1)[0] for subject in subjects]


def in_one_process(folders, loader):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    outcome = isolated(
        _each, [TrialConfig(f, loader, "raw", 4, 0, 2) for f in folders], timeout=120
    )
    assert outcome.status == "ok", outcome.reason
    return outcome.value


def flat(epoch):
    return [sample for batch in epoch for sample in batch]


def each_rank(subject):
    """Two epochs of every rank, one rank after the other: what came, and what was promised."""
    subject = replace(subject, settings=search_space(subject).first_guess | subject.settings)
    whole, found = subject.task(), [[], []]
    for rank in range(subject.world_size):
        with subject.adapter.feed(replace(whole, rank=rank)) as feed:
            for epoch in found:
                pairs = (
                    zip(map(bytes, b["image"]), b["label"].tolist(), strict=True) for b in feed
                )
                epoch.append(
                    ([pair for batch in pairs for pair in batch], replace(whole, rank=rank).own)
                )
    return found
