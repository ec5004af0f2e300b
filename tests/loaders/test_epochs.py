"""Which epoch a pass reads, on which rank, and what a checkpoint says of it."""

import multiprocessing
import subprocess
import sys
from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, IterableDataset

import feedrate
from feedrate.formats.variants import Options
from feedrate.loader.order import Share
from making import ROOT, convert, jpeg, scan, table_of, write_files
from running import command

EVERY = [*range(103)]
WAYS = [{}, {"shuffle_buffer": 20}]


@pytest.fixture
def tar(hundred_and_three):
    return hundred_and_three[0]["tar"]


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    root = tmp_path_factory.mktemp("splits")
    names = [f"{split}/c{n % 2}/{n}.jpg" for split in ("train", "val", "extra") for n in range(9)]
    write_files(root / "source", names)
    return convert(scan(root / "source", root)[0], "tar", root)


def order(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


def two_ranks(folder, batch_size=8, workload="raw", **how):
    return [
        feedrate.Loader(folder, batch_size, workload, rank=n, world_size=2, **how) for n in (0, 1)
    ]


def resumed(loader, folder, **how):
    fresh = feedrate.Loader(folder, loader.batch_size, "raw", **how)
    fresh.load_state_dict(loader.state_dict())
    return fresh


@pytest.mark.parametrize("way", WAYS)
def test_ranks_take_equal_steps_with_each_sample_once(out, way):
    folder = convert(table_of(out, [b"%d" % n for n in range(257)]), "tar", out)
    loaders = two_ranks(folder, 128, **way)
    ranks = [[*loader] for loader in loaders]
    assert [[len(batch["index"]) for batch in own] for own in ranks] == [[64, 65], [64, 64]]
    assert [*map(len, loaders)] == [2, 2] and sorted(order(ranks[0] + ranks[1])) == [*range(257)]


@given(st.integers(1, 300), st.integers(1, 20), st.integers(1, 12))
def test_steps_are_equal_wherever_that_is_possible(samples, batch_size, world_size):
    shares = [Share(samples, batch_size, n, world_size, "even") for n in range(world_size)]
    fewest, most = samples // world_size, -(-samples // world_size)
    assert shares[0].can_be_even == (-(-most // batch_size) <= fewest)
    if shares[0].can_be_even:
        sizes = [share.bounds()[1:] - share.bounds()[:-1] for share in shares]
        assert {*map(len, sizes)} == {shares[0].steps} and sum(map(sum, sizes)) == samples
        assert all(0 < size <= batch_size for own in sizes for size in own)


@pytest.mark.parametrize(("batch_size", "world_size"), [(1, 2), (4, 110)])
def test_where_steps_cannot_be_equal_every_rank_asks_what_to_do(tar, batch_size, world_size):
    for rank in (0, world_size - 1):
        with pytest.raises(ValueError, match=r"cannot take equal steps.*last_batch"):
            next(iter(feedrate.Loader(tar, batch_size, "raw", rank=rank, world_size=world_size)))


def test_the_rank_is_found_when_a_pass_starts(tar, monkeypatch):
    stated = two_ranks(tar)[1]
    [*islice(stated, 2)]
    early, restored = feedrate.Loader(tar, 8, "raw"), resumed(stated, tar)
    batches = iter(early)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    whole = order(two_ranks(tar)[1])
    assert len(early) == 7 and order(batches) == whole and order(restored) == whole[16:]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("steps", [3, 7])
def test_a_loop_that_counts_its_steps_gets_a_new_order_and_crops_each_time(tar, steps, way):
    ranks, orders, pictures = two_ranks(tar, workload="train", **way), set(), set()
    for _ in range(3):
        one, other = ([*islice(loader, steps)] for loader in ranks)
        assert not {*order(one)} & {*order(other)}
        orders.add((*order(one),))
        pictures.update(hash(i.numpy().tobytes()) for batch in one for i in batch["image"])
    assert len(orders) == 3 and len(pictures) > 2.9 * len(order(one))


def test_a_loop_of_single_batches_moves_on(tar):
    loader = two_ranks(tar)[0]
    assert len({(*order(islice(loader, 1)),) for _ in range(6)}) == 5  # the first may be a peek


@pytest.mark.parametrize("last_batch", ["even", "pad"])
@pytest.mark.parametrize("way", [*WAYS, {"shuffle_buffer": 20, "chunks": True}])
@pytest.mark.parametrize("peeked", [1, 3])
def test_a_peek_on_one_rank_leaves_the_ranks_disjoint(tar, out, peeked, way, last_batch):
    if (way := dict(way)).pop("chunks", False):
        table = table_of(out, [b"%400d" % n for n in EVERY])
        tar = convert(table, "zarr", out, options=Options(compression="zstd", chunk_size=2000))
    ranks = two_ranks(tar, last_batch=last_batch, **way)
    [*islice(ranks[1], peeked)]
    for _ in range(2):
        batches = [batch for loader in ranks for batch in loader]
        real = (b["index"][: len(b["index"]) - b.get("padding", 0)] for b in batches)
        assert sorted(torch.cat([*real]).tolist()) == EVERY


def test_a_peek_after_set_epoch_or_a_restore_costs_nothing(tar):
    loader, plain = feedrate.Loader(tar, 8, "raw"), feedrate.Loader(tar, 8, "raw")
    loader.set_epoch(4)
    plain.set_epoch(4)
    next(iter(loader))
    assert order(islice(loader, 5)) == (whole := order(plain))[:40]
    next(iter(fresh := resumed(loader, tar)))
    fresh.set_epoch(4)
    assert order(fresh) == whole[40:]


def test_a_restarted_epoch_resumes_where_it_was(tar):
    loader, how = two_ranks(tar)[0], {"rank": 0, "world_size": 2}
    [*islice(loader, 3)]
    [*islice(batches := iter(loader), 2)]
    assert order(resumed(loader, tar, **how)) == order(batches)


@pytest.mark.parametrize("inner", [1, 3, 99])
def test_a_pass_inside_a_loop_leaves_the_loops_position_alone(tar, inner):
    loader, plain = feedrate.Loader(tar, 8, "raw"), feedrate.Loader(tar, 8, "raw")
    seen = []
    for step, batch in enumerate(loader, 1):
        seen.append(batch)
        if step in (4, len(loader)):
            [*islice(loader, inner)]
            assert (loader.state_dict()["epoch"], loader.state_dict()["batches"]) == (0, step)
    assert [order(seen), order(loader)] == [order(plain), order(plain)]


@pytest.mark.parametrize("taken", [1, 2])
def test_an_iterator_that_lies_around_does_not_hold_the_checkpoint(tar, taken):
    loader = feedrate.Loader(tar, 8, "raw")
    [*islice(forgotten := iter(loader), taken)]
    assert order(loader) != order(loader)
    assert (loader.state_dict()["epoch"], loader.state_dict()["batches"]) == (3, 0)
    del forgotten


def test_a_state_at_the_last_batch_ends_that_epoch(tar):
    loader = feedrate.Loader(tar, 8, "raw")
    [*islice(loader, len(loader))]
    same, following = resumed(loader, tar), resumed(loader, tar)
    same.set_epoch(0)
    following.sampler.set_epoch(1)
    assert order(same) == [] and order(same) == order(following) == order(loader)


def test_an_epoch_that_began_with_partial_batches_ends_with_them(tar):
    for taken in (1, 2, 3):  # rank 1 has three full batches, and rank 0 a sample more
        for rank, loader in enumerate(two_ranks(tar, 17, last_batch="partial")):
            [*islice(batches := iter(loader), taken)]
            assert order(resumed(loader, tar, rank=rank, world_size=2)) == order(batches)


def test_a_state_serves_any_copy_of_its_dataset_and_no_other(hundred_and_three, splits, out):
    folders = hundred_and_three[0]
    [*islice(batches := iter(loader := feedrate.Loader(folders["tar"], 8, "raw")), 2)]
    assert order(resumed(loader, folders["zarr"])) == order(batches)
    other = convert(table_of(out, [jpeg(0)] * 103), "tar", out)
    with pytest.raises(ValueError, match=f'another dataset than "{other}"'):
        resumed(loader, other)
    with pytest.raises(ValueError, match="split='train', not 'extra'"):
        resumed(feedrate.Loader(splits, 8), splits, split="extra")


def test_a_held_out_split_is_evaluated_in_order_unless_asked_otherwise(splits):
    def read(path=splits, **how):
        (batch,) = feedrate.Loader(path, **how)
        return batch["index"].tolist(), batch["image"].numpy().tobytes()

    plain = read(split="val", workload="eval", shuffle=False)
    assert read(split="val") == read(split="VAL") == read(feedrate.open(splits, "val")) == plain
    assert read(split="val", workload="train") == read(split="val", workload="train", shuffle=True)
    assert read(split="val", shuffle=True)[0] != plain[0]
    assert read() == read(split="train") == read(workload="train", shuffle=True)
    with pytest.raises(ValueError, match='whether the split "extra" is for training'):
        read(split="extra")


@pytest.mark.parametrize(
    ("content", "arguments"),
    [
        *(("mixed", {n: v}) for n, v in {"seq_len": 4, "num_seq": 2, "jitter": "none"}.items()),
        ("clips", {"sample_rate": 8000}),
        ("mixed", {"seconds": 2}),
        ("audio", {"scaled_decoding": False}),
    ],
)
def test_an_argument_that_cannot_apply_is_an_error(stored, content, arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))} is for .* holds none"):
        feedrate.Loader(stored(content, "tar"), **arguments)


def test_a_split_that_the_dataset_was_not_opened_as_is_an_error(splits):
    with pytest.raises(ValueError, match="opened as 'train'"):
        feedrate.Loader(feedrate.open(splits), split="val")


class Wrapped(IterableDataset):
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return (batch["index"] for batch in self.loader)


@pytest.mark.filterwarnings("ignore:TileDB is a multithreading")
def test_the_loader_inside_a_dataloaders_workers_is_an_error(tar):
    wrapped = Wrapped(feedrate.Loader(tar, 8, "raw"))
    assert sorted(torch.cat([*DataLoader(wrapped, None)]).tolist()) == EVERY
    with pytest.raises(feedrate.FeedrateError, match="inside a DataLoader's worker"):
        [*DataLoader(wrapped, None, num_workers=2, multiprocessing_context="fork")]


@pytest.mark.filterwarnings("ignore:TileDB is a multithreading")
@pytest.mark.parametrize("way", WAYS)
def test_an_iterator_after_a_fork_is_an_error_and_stays_whole_in_the_parent(tar, way):
    def go_on():
        with pytest.raises(feedrate.FeedrateError, match="before the process was forked"):
            next(batches)

    first = next(batches := iter(feedrate.Loader(tar, 8, **way)))
    (child := multiprocessing.get_context("fork").Process(target=go_on, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0 and sorted(order([first, *batches])) == EVERY


def test_an_interactive_slurm_shell_is_no_rank(tar, monkeypatch):
    shell = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "8", "SLURM_PTY_PORT": "4567"}
    for name, value in shell.items():
        monkeypatch.setenv(name, value)
    assert sorted(order(feedrate.Loader(tar, 8, "raw"))) == EVERY


IN_SHELL = """
import pty, sys
tell = '"$0" -c "from feedrate.loader.order import detect_rank as d; print(*d(None, None))" >>told'
script = f"[ $SLURM_PROCID = 0 ] || exit 0; {tell}; srun --overlap -n2 sh -c '{tell}' $0; true"
pty.spawn(["srun", "-n2", "--overlap", "--pty", "bash", "-c", script, sys.executable])
"""


@pytest.mark.slow
def test_on_real_slurm_the_shell_is_alone_and_the_tasks_that_it_starts_are_ranks(tmp_path):
    with_slurm = ROOT / "scripts/with-slurm"
    if command(with_slurm, "--installed", cwd=tmp_path).code:
        pytest.skip("no SLURM, or no root: run scripts/with-slurm --install")
    run = [with_slurm, sys.executable, "-c", IN_SHELL]
    subprocess.run(run, cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=300)
    alone, *tasks = (tmp_path / "told").read_text().splitlines()
    assert (alone, sorted(tasks)) == ("0 1", ["0 2", "1 2"])
