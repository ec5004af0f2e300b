"""Batches that are cut from a group are those that would have been read one by one."""

import pickle
from itertools import islice

import pytest
import torch

import feedrate
from feedrate.workloads.blobs import Blobs

FIELDS = {"arrays": None, "sparse": None, "clips": "pose", "mixed": "caption,weight,json,tags"}
WAYS = {
    "whole": {},
    "in order": {"shuffle": False},
    "windows": {"shuffle_buffer": 9},
    "padded": {"rank": 2, "world_size": 3, "last_batch": "pad"},
}


def plain(value):
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.numpy().tobytes()
    if isinstance(value, list | Blobs):
        return [*map(plain, value)]
    return bytes(value) if isinstance(value, memoryview) else value


def epoch(loader):
    return [{name: plain(value) for name, value in batch.items()} for batch in [*loader]]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("workload", ["raw", "train"])
@pytest.mark.parametrize("content", FIELDS)
def test_they_are_the_same_and_a_state_resumes_inside_a_group(stored, content, workload, way):
    how = {"batch_size": 2, "workload": workload, "modalities": FIELDS[content], **WAYS[way]}
    together, alone, resumed = (
        feedrate.Loader(stored(content, "tar"), threads=threads, **how) for threads in (1, 999, 1)
    )
    assert together._plan.group > alone._plan.group == 1
    assert [epoch(together), epoch(together)] == [epoch(alone), epoch(alone)]
    [*islice(together, 1)]
    resumed.load_state_dict(together.state_dict())
    assert epoch(resumed) == epoch(alone)[1:]


def test_a_tensor_is_saved_without_the_rest_of_its_lot(stored):
    batch = next(iter(feedrate.Loader(stored("arrays", "tar"), 2, threads=1)))
    tensors = [value for value in batch.values() if isinstance(value, torch.Tensor)]
    for tensor in pickle.loads(pickle.dumps(tensors)):
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
