"""Cells with `device=cuda`, on a real GPU."""

import gc
import re
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch

import generated
import making
from feedrate import machine
from feedrate.bench import batches, entry
from feedrate.bench.check import delivery
from feedrate.bench.diagnosis.pacing import PacedConsumer
from feedrate.bench.isolation import isolated
from feedrate.bench.timing.trial import run_trial
from feedrate.bench.trial_config import TrialConfig, search_space
from feedrate.loader import gpu
from feedrate.workloads.assembly import Assembly, as_tensors

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

NO_DALI = pytest.mark.skipif(not find_spec("nvidia") or not find_spec("nvidia.dali"), reason="DALI")
LOADERS = ["torch", "feedrate", pytest.param("dali", marks=NO_DALI)]
LONG = 1_000_000_000  # cycles: half a second


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    root = tmp_path_factory.mktemp("pictures")
    making.class_folders(root / "source", 70)
    return making.convert(making.scan(root / "source", root)[0], "files", root)


def cuda(folder, loader, workload="train", **settings):
    return TrialConfig(folder, loader, workload, 8, 0, 2, settings, device="cuda")


def settled(one):
    gc.collect()  # or a forked worker might free an earlier loader's tensors
    return replace(one, settings=search_space(one).first_guess | one.settings)


def value_of(function, *arguments):
    outcome = isolated(function, *arguments, timeout=120)
    assert outcome.status == "ok", outcome.reason
    return outcome.value


def _check_each(subjects):
    return [delivery.check(settled(one)) for one in subjects]


def _check_and_time(subjects):
    one = subjects[0]
    trials = [
        run_trial(settled(one), 0.05),
        run_trial(settled(one), 0, epochs=2),
        run_trial(settled(one), 0, consumer=PacedConsumer(400, 1000, 0.2)),
    ]
    if one.loader != "dali":
        trials += [entry.ceiling(settled(one), n, 0.05) for n in ("handover", "decoding")]
    return _check_each(subjects), trials


@pytest.mark.parametrize("loader", LOADERS)
def test_pictures_pass_the_check_and_every_kind_of_trial(pictures, loader):
    others = {
        "torch": [{"workers": 0}],
        "feedrate": [{"gpu_decoding": share} for share in (0.0, 1.0) if find_spec("torchvision")],
        "dali": [],
    }[loader]
    subjects = [cuda(pictures, loader), cuda(pictures, loader, "eval")]
    subjects += [cuda(pictures, loader, **settings) for settings in others]
    checks, trials = value_of(_check_and_time, subjects)
    assert min(check["least_db"] for check in checks) >= 30
    assert all(trial["samples_per_s"] > 0 for trial in trials)
    assert trials[1]["samples"] == 140 and 0 < trials[2]["utilisation"] <= 1


@pytest.mark.parametrize("loader", LOADERS)
def test_arrays_boxes_clips_and_gaps_arrive_on_the_gpu_too(stored, loader):
    pytest.importorskip("soundfile")
    contents = ["mixed", "arrays", "sparse", "coco", "few images"]
    contents += [
        name for name, needed in (("audio", "soxr"), ("clips", "cv2")) if find_spec(needed)
    ]
    value_of(_check_each, [cuda(stored(content, "files"), loader) for content in contents])


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("labels stay behind", "a tensor on cpu, and not cuda:0"),
        ("reuse", "changed while the consumer still held it"),
        ("blue for red", "the pixels differ"),
    ],
)
def test_a_fault_on_the_gpu_is_caught(pictures, fault, reason):
    outcome = isolated(entry.check, cuda(pictures, "planted", fault=fault), timeout=120)
    assert outcome.status == "wrong" and re.search(reason, outcome.reason), outcome


def _own_gpu():
    return torch.cuda.is_initialized(), gpu.claim(), torch.cuda.current_device()


def test_a_fresh_process_starts_without_cuda_and_takes_its_ranks_gpu(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "5")
    number = 5 % torch.cuda.device_count()
    assert value_of(_own_gpu) == (False, f"cuda:{number}", number)
    assert machine.gpu() == torch.cuda.get_device_name(0)


def test_the_consumer_waits_for_its_batch_and_for_nothing_later():
    batch = {"image": [torch.ones(4, device="cuda")], "label": torch.ones(1, device="cuda")}
    own, other = torch.cuda.current_stream(), torch.cuda.Stream()
    torch.cuda._sleep(1)  # loading a kernel waits for the whole GPU
    with torch.cuda.stream(other):
        torch.cuda._sleep(2 * LONG)
    torch.cuda._sleep(LONG // 10)
    batches.touch(batch)
    assert own.query() and not other.query()
    torch.cuda.synchronize()


def test_a_batch_in_pinned_memory_stays_there_and_arrives_with_its_channels_last():
    out = Assembly(2, lambda size: torch.empty(size, dtype=torch.uint8).pin_memory())
    out.rows("image", (4, 5, 3), np.uint8)[:] = np.arange(3)
    out.put("boxes", 0, np.ones((2, 4), np.float32))
    outputs = as_tensors(out.outputs(), ("image",))
    assert outputs["image"].is_pinned()
    (batch,) = gpu.Copier(torch.device("cuda:0"))([outputs])
    assert batch["image"].is_contiguous(memory_format=torch.channels_last)
    assert batch["image"][1, :, 0, 0].tolist() == [0, 1, 2]
    assert batch["boxes"][0].is_cuda and batch["boxes"][1] is None


def test_neither_a_slow_copy_nor_a_slow_consumer_gets_another_batchs_values():
    copier = gpu.Copier(torch.device("cuda:0"))

    def made(slow):
        for number in range(12):
            with torch.cuda.stream(copier._stream):
                torch.cuda._sleep(LONG // 100 * slow)
            yield {"data": torch.full((1 << 20,), number)}

    for slow_copies in (True, False):
        seen = []
        for batch in copier(made(slow_copies)):
            torch.cuda._sleep(LONG // 100 * (not slow_copies))
            seen.append(torch.stack(batch["data"].aminmax()))
        assert torch.stack(seen).tolist() == [[number] * 2 for number in range(12)]


def _places_and_samples(make_loader):
    held = [*make_loader()]
    places = {(name, value.device.type) for batch in held for name, value in batch.items()}
    columns = (torch.cat([batch[name] for batch in held]) for name in ("index", "label", "image"))
    return places, *(column.cpu().numpy() for column in columns)


def _on_both(one, folder):
    def loaded(device):
        path = folder / f"{device}.py"
        path.write_text(generated.code_of(replace(one, device=device)))
        return generated._with_module(path, _places_and_samples, ())

    return loaded("cpu"), loaded("cuda")


@pytest.mark.parametrize("loader", LOADERS)
def test_the_generated_loader_gives_the_same_samples_on_the_gpu(pictures, loader, tmp_path):
    both = value_of(_on_both, cuda(pictures, loader, "eval"), tmp_path)
    (_, *wanted), (places, *found) = both
    assert places == {("index", "cpu"), ("label", "cuda"), ("image", "cuda")}
    (index, labels, images), (_, usual_labels, usual) = (
        [column[own[0].argsort()] for column in own] for own in (found, wanted)
    )
    assert index.tolist() == [*range(70)] and np.array_equal(labels, usual_labels)
    assert np.abs(images.astype("f4") - usual).mean((1, 2, 3)).max() < 5
