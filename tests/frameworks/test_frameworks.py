"""The manual's examples, with the real Lightning and Transformers on two CPU ranks."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import making
from contents import subject
from feedrate.adapters import LOADERS
from generated import code_of
from running import command

pytestmark = pytest.mark.slow

# In batches of 4, one rank would be a step short of the other in both splits.
TRAIN, VAL, STEPS = 17, 9, 3


def with_loaders(*usual):
    """The exported torch and DALI files take turns, unless all tests run."""
    marks = {name: () if name in usual else pytest.mark.exhaustive for name in LOADERS}
    loaders = [pytest.param(name, marks=mark) for name, mark in marks.items()]
    return pytest.mark.parametrize("project", loaders, indirect=True)


@pytest.fixture
def project(tmp_path, source, out, request):
    counts = {"train": TRAIN, "val": VAL}
    making.write_files(source, [f"{s}/c{n % 3}/{n}.jpg" for s in counts for n in range(counts[s])])
    folder = making.convert(making.scan(source, out)[0], "tar", out)
    one = subject(folder, request.param, "train", 4)
    if one.loader == "dali":  # on so few samples, a trial starts with none
        one.settings["shuffle_buffer"] = 8
    (tmp_path / "loader.py").write_text(code_of(one))
    manual = (making.ROOT / "docs/training.md").read_text()
    for code, name in re.findall(r"```python\n(# (with_\w+\.py).*?)```", manual, re.DOTALL):
        (tmp_path / name).write_text(code)
    return tmp_path


def ranks_of(program, project, *environments):
    """What each rank noted. A process is started for each environment."""
    shutil.copy(Path(__file__).with_name(program), project)
    with socket.create_server(("127.0.0.1", 0)) as free:
        local = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    local |= {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    local |= {"OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen([sys.executable, program], cwd=project, env=os.environ | local | own)
        for own in environments
    ]
    try:
        assert [process.wait(600) for process in processes] == [0] * len(processes)
    finally:
        for process in processes:
            process.kill()
    return [torch.load(project / f"rank{rank}.pt") for rank in (0, 1)]


def assert_new_epochs(ranks):
    """Each has every sample once over the ranks, in a new order and with new crops."""
    assert [*map(len, ranks)] == [3 * STEPS] * 2
    orders, pictures = set(), set()
    for first in range(0, 3 * STEPS, STEPS):
        batches = [batch for own in ranks for batch in own[first : first + STEPS]]
        order = [index for indices, _ in batches for index in indices]
        assert sorted(order) == [*range(TRAIN)]
        orders.add((*order,))
        pictures.update(total for _, totals in batches for total in totals)
    assert (len(orders), len(pictures)) == (3, 3 * TRAIN)


def assert_resumed(own, name, step):
    resumed, unbroken = own[name], own["unbroken"]
    assert resumed["batches"] == unbroken["batches"][step:], name
    torch.testing.assert_close(resumed["weights"], unbroken["weights"], rtol=0, atol=0)


@with_loaders("feedrate", "dali")
def test_lightning_gets_new_epochs_and_resumes_to_the_same_weights(project):
    ranks = ranks_of("lightning_ranks.py", project, {})
    assert_new_epochs([own["unbroken"]["batches"] for own in ranks])
    assert sorted(n for own in ranks for n in own["unbroken"]["validated"]) == [*range(VAL)]
    for own in ranks:
        for step in (1, 3, 4, 5, 7):
            assert_resumed(own, f"step={step}", step)
        for epoch in (0, 1):
            assert_resumed(own, f"epoch={epoch}", STEPS * (epoch + 1))
        assert_resumed(own, "max_steps", 7)
        assert own["limited, resumed"]["batches"] == own["limited"]["batches"][4:]
        whole = own["unbroken"]["batches"]
        assert own["limited"]["batches"] == [b for n, b in enumerate(whole) if n % STEPS < 2]


@with_loaders("feedrate", "torch")
def test_the_trainer_resumes_to_the_same_weights_and_evaluates_each_sample_once(project, request):
    sizes = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    launched = [sizes | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    ranks = ranks_of("trainer_ranks.py", project, *launched)
    assert_new_epochs([own["unbroken"]["batches"] for own in ranks])
    for own in ranks:
        for step in (1, 3, 4, 5):
            assert_resumed(own, step, step)
        found, wanted = own["evaluated"], own["alone"]
        labels, logits = torch.tensor(found["eval_labels"]), torch.tensor(found["eval_logits"])
        if request.node.callspec.params["project"] == "dali":  # each rank reads its own stretch
            order = torch.cdist(wanted["logits"], logits).argmin(1)
            assert sorted(order.tolist()) == [*range(len(logits))]
            labels, logits = labels[order], logits[order]
        assert labels.tolist() == wanted["labels"] and len(wanted["labels"]) == VAL
        assert found["eval_loss"] == pytest.approx(wanted["loss"].item(), rel=1e-5)
        torch.testing.assert_close(logits, wanted["logits"])


@pytest.mark.parametrize("project", ["feedrate"], indirect=True)
def test_a_trainer_that_is_not_distributed_refuses_to_evaluate_one_ranks_share(project):
    code = "import with_trainer as w; w.Trainer(w.Classifier()).evaluate(w.make_loader('val'))"
    ranks = {"RANK": "0", "WORLD_SIZE": "2", "HF_HUB_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""}
    result = command(sys.executable, "-c", code, cwd=project, env=ranks)
    assert result.code and "the Trainer is not distributed" in result.text
