"""What can be known of `device=cuda` on a machine that has no GPU to use."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import product
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import feedrate
from contents import subject
from feedrate.adapters import LOADERS
from feedrate.adapters.split import Split
from feedrate.bench.cells import Cell
from feedrate.bench.isolation import isolated
from feedrate.bench.plan import BenchOptions
from feedrate.bench.runner import Runner
from feedrate.bench.session import Session
from feedrate.bench.trials import TrialLog
from feedrate.export import ExportedCell, loader_code
from feedrate.loader import nvjpeg
from feedrate.loader.order import Share
from feedrate.report.statistics.racing import worth_a_round
from feedrate.workloads.spec import Input
from making import class_folders
from running import BIN, command, snakemake

HIDDEN = {"CUDA_VISIBLE_DEVICES": ""}
CONTENTS = ["mixed", "arrays", "audio", "coco", "clips", "few images", "few sounds"]
COPY = ("local", "tar", "default")


def test_a_run_that_would_time_is_refused_before_any_work(tmp_path, source):
    class_folders(source, 3)
    done = snakemake(tmp_path, config=["source=source", "device=cuda"], check=False, env=HIDDEN)
    assert done.complaint.startswith("feedrate: device=cuda, but torch ")
    assert not (tmp_path / "results").exists()


def test_on_a_node_its_cells_fail_with_the_reason_and_bytes_are_still_timed(
    hundred_and_three, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    options = BenchOptions(
        ["feedrate"], ["train"], "quick", 16, access=["shuffled", "single"], device="cuda"
    )
    log = TrialLog(tmp_path / "trials.csv", "")
    Session(Runner(log, {COPY: hundred_and_three[0]["tar"]}, options, 60)).measure(
        {COPY: "original"}, worth_a_round
    )
    found = {(row["workload"], row["device"], row["status"]) for row in log.rows}
    assert found == {("raw", "cpu", "ok"), ("train", "cuda", "failed")}
    assert log.faults[0]["reason"].startswith("device=cuda, but torch ")


def _graphs(subjects):
    """For each: where its operators run, and where its outputs are."""
    from feedrate.adapters.dali.loader import PipelineEngine

    found = []
    for one in subjects:
        task = replace(one.task(), device="cuda:0")
        task = replace(task, settings=one.adapter.defaults(task))
        split = Split(one.adapter.complete(task.dataset.manifest, task.spec))
        pipeline = PipelineEngine(split, Share(len(split), 8, 0, 1, "even")).define(range(1))
        assert pipeline.device_id == 0
        pipeline._device_id = None  # DALI would look for that GPU at once
        assert pipeline.serialize()
        operators = {(type(op._op).__name__, op._op.device) for op in pipeline._ops}
        found.append((operators, [node.device for node in pipeline._graph_outputs]))
    return found


def test_dalis_graphs_decode_and_deliver_on_the_gpu(stored):
    subjects = [subject(stored(content, "tar"), "dali", "train") for content in CONTENTS]
    outcome = isolated(_graphs, subjects, timeout=60)
    assert outcome.status == "ok", outcome.reason
    found = dict(zip(CONTENTS, outcome.value, strict=True))
    for content in ("mixed", "coco", "few images"):
        assert {("ImageSlice", "mixed"), ("Resize", "gpu"), ("Flip", "gpu")} <= found[content][0]
    assert {("Image", "mixed"), ("Image", "cpu"), ("ColorTwist", "gpu")} <= found["clips"][0]
    on_gpu = {content: places.count("gpu") for content, (_, places) in found.items()}
    assert on_gpu == dict.fromkeys(CONTENTS, 1) | {"mixed": 2, "arrays": 2, "clips": 5}


@pytest.mark.parametrize("frames", [0, 2])
def test_stored_bytes_from_dali_are_viewed_as_arrays_without_the_padding(frames):
    tensors = pytest.importorskip("nvidia.dali.tensors")
    values = np.arange(36, dtype=np.float32).reshape(6, 2, 3)
    stored = tensors.TensorListCPU(values.reshape(6, -1).view(np.uint8))
    from feedrate.adapters.dali.loader import stacked_arrays

    made = stacked_arrays(
        Input("cube", "cube", "array", dtype="<f4", shape=(2, 3)), stored, 2, frames
    )
    assert np.array_equal(made, values[:4].reshape(2, 2, 2, 3) if frames else values[:2])


def test_the_code_of_a_cuda_cell_is_whole(stored, tmp_path):
    for number, (content, loader) in enumerate(product(CONTENTS, LOADERS)):
        one = subject(stored(content, "tar"), loader, "train")
        task = replace(one.task(), device="cuda:0")
        settings = {name: values[0] for name, values in one.adapter.choices(task).items()}
        work = {"loader": loader, "workload": "train", "batch_size": 8, "device": "cuda"}
        row = Cell(storage="local", format="tar", tuned=True, **work).columns()
        row |= {"settings": settings, "reason": "", "stage_s": None}
        code = loader_code(ExportedCell(row, task.dataset.manifest, 0, {}))
        assert "device=find_gpu()" in code
        (tmp_path / f"loader{number}.py").write_text(code)
    command(BIN / "ruff", "check", "--isolated", "--select=F", ".", cwd=tmp_path, check=True)


def test_the_nvjpeg_probe_decodes_on_an_idle_stream_that_is_not_the_callers(monkeypatch):
    streams, seen = [callers := Mock()], []

    @contextmanager
    def on(stream):
        streams.append(stream)
        yield

    def decode_jpeg(*_, **__):
        seen.append((streams[-1] is callers, streams[-1].synchronize.called))
        raise RuntimeError("there is no GPU")

    monkeypatch.setattr(pytest.importorskip("torchvision.io"), "decode_jpeg", decode_jpeg)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: Mock())
    monkeypatch.setattr(torch.cuda, "stream", on)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: streams[-1])
    with pytest.raises(feedrate.FeedrateError, match="there is no GPU"):
        nvjpeg.share_for(torch.device("cpu"), 0.5, 224)
    assert seen == [(False, True)]
