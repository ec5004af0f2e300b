"""The exported torch and DALI loaders in a training loop: epochs, ranks, peeks and checkpoints."""

import os
import pickle
import random
import sys
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import making
from contents import subject
from generated import assert_equal, code_of, one_pass, plain

# One that takes any record and one that reads in order, for each library.
CELLS = {
    "torch, files": ("files", "torch", {"workers": 2}),
    "torch, tfrecord": ("tfrecord", "torch", {"workers": 2}),
    "dali, its reader": ("tar", "dali", {}),
    "dali, from Python": ("zarr", "dali", {}),
}
TRAIN, VAL = 33, 17  # in batches of 4, one of two ranks would be a step short


def scanned(root, first=0):
    counts = {"train": TRAIN, "val": VAL}
    files = {
        f"{s}/c{n % 3}/{n}.jpg": making.jpeg(first + n) for s in counts for n in range(counts[s])
    }
    making.write_files(root / "source", files)
    return making.scan(root / "source", root)[0]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return scanned(root := tmp_path_factory.mktemp("loop")), root


def exported(folder, loader, settings, **options):
    """The names in its file, which is run by its path, as no module that pickle could find."""
    (one := subject(folder, loader, "train", 4, size=16, **options)).settings.update(settings)
    (file := folder.with_name(f"{folder.name}_{loader}.py")).write_text(code_of(one))
    exec(compile(file.read_text(), file, "exec"), names := {"__name__": "loader"})
    return names


@pytest.fixture(scope="module", params=CELLS)
def module(request, table):
    format, loader, settings = CELLS[request.param]
    return exported(making.convert(table[0], format, table[1], 9000), loader, settings)


@pytest.fixture
def make_loader(module):
    return module["make_loader"]


def taken(batches, count=None):
    return [{name: plain(own) for name, own in batch.items()} for batch in islice(batches, count)]


def order(batches):
    return [int(index) for batch in batches for index in batch["index"]]


@pytest.mark.parametrize(("split", "count"), [(None, TRAIN), ("val", VAL)])
def test_ranks_take_equal_steps_with_each_sample_once(make_loader, split, count):
    for world_size in (2, 4):
        ranks = [one_pass(make_loader(split, rank, world_size)) for rank in range(world_size)]
        assert len({*map(len, ranks)}) == 1
        assert sorted(n for own in ranks for n in order(own)) == [*range(count)]


def test_a_batch_size_that_cannot_be_even_is_refused_or_drops(module, make_loader, monkeypatch):
    monkeypatch.setitem(module, "BATCH_SIZE", 1)
    with pytest.raises(ValueError, match="cannot take equal steps"):
        next(iter(make_loader(None, 0, 2)))
    ranks = [order(make_loader(None, rank, 2, "drop")) for rank in (0, 1)]
    assert [*map(len, ranks)] == [16, 16] and len({*ranks[0], *ranks[1]}) == 32


@pytest.mark.parametrize("ranks", [(0, 1), (1, 2)])
def test_a_saved_state_resumes_with_the_batches_of_an_unbroken_run(make_loader, ranks):
    loader, batches, states = make_loader(None, *ranks), [], []
    for _ in range(3):
        for batch in loader:
            batches += taken([batch])
            states.append(pickle.dumps(loader.state_dict()))
    for step in (1, len(loader), len(loader) + 2):
        (resumed := make_loader(None, *ranks)).load_state_dict(pickle.loads(states[step - 1]))
        rest = (batch for _ in range(4) for batch in resumed)
        assert_equal(taken(rest, len(batches) - step), batches[step:])


def test_each_epoch_has_new_crops_however_it_is_reached(make_loader):
    loader, jumping = make_loader(None, 0, 2), make_loader(None, 0, 2)
    epochs = [one_pass(loader) for _ in range(3)]
    assert len({batch["image"].tobytes() for own in epochs for batch in own}) == 3 * len(loader)
    for number in (2, 0, 1):
        jumping.sampler.set_epoch(number)
        assert_equal(taken(jumping, 3), epochs[number][:3])


def test_a_peek_inside_the_loop_leaves_the_loop_and_its_state_alone(make_loader):
    loader, found = make_loader(), []
    for step, batch in enumerate(loader):
        found += taken([batch])
        if step == 3:
            next(iter(loader))
            assert (loader.state_dict()["epoch"], loader.state_dict()["batches"]) == (0, 4)
    assert_equal(found, one_pass(make_loader()))


def test_the_state_of_another_dataset_is_refused_by_name(table, tmp_path):
    folders = [
        making.convert(own, "files", out) for own, out in (table, (scanned(tmp_path, 9), tmp_path))
    ]
    loader, other = (exported(own, "torch", {"workers": 0})["make_loader"]() for own in folders)
    with pytest.raises(ValueError, match=f"another dataset than .*{tmp_path.name}"):
        other.load_state_dict(loader.state_dict())


def test_settings_may_change_between_epochs_and_not_within_one(module, make_loader, monkeypatch):
    loader = make_loader()
    states = [loader.state_dict() for _ in loader]
    monkeypatch.setitem(module, "BATCH_SIZE", 5)
    with pytest.raises(ValueError, match="batch_size=4, not 5"):
        make_loader().load_state_dict(states[2])
    (resumed := make_loader()).load_state_dict(states[-1])
    (wanted := make_loader()).set_epoch(1)
    assert order(batch for _ in range(2) for batch in resumed) == order(wanted)


def test_inside_a_data_loader_or_after_a_fork_it_is_an_error(module, make_loader, monkeypatch):
    monkeypatch.setitem(sys.modules, "loader", SimpleNamespace(**module))  # to pickle the error

    class Wrapped(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(loader)

    loader = make_loader()
    with pytest.raises(Exception, match="inside a DataLoader's worker"):
        [*torch.utils.data.DataLoader(Wrapped(), None, num_workers=2)]
    next(batches := iter(loader))
    if not (child := os.fork()):
        try:
            next(batches)
        except Exception as error:
            os._exit(7 if "before the process was forked" in str(error) else 1)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert len([*batches]) == len(loader) - 1


DRAWING = """import random, numpy, torch
def f(sample):
    return {"drawn": numpy.array([random.random(), numpy.random.rand(), torch.rand(1).item()])}
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_the_seed_decides_what_a_function_draws(table, tmp_path, workers):
    (tmp_path / "drawing.py").write_text(DRAWING)
    folder, function = making.convert(table[0], "files", table[1]), f"{tmp_path}/drawing.py:f"
    make = exported(folder, "torch", {"workers": workers}, function=function)["make_loader"]

    def drawn(rank):
        loader = make(None, rank, 2)
        return (
            np.concatenate([batch["drawn"] for _ in range(2) for batch in loader]).ravel().tolist()
        )

    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, again, other = drawn(0), drawn(0), drawn(1)
    assert first == again and len({*first, *other}) == 2 * 3 * TRAIN
    assert before == (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
