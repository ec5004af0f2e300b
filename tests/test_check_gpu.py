"""`scripts/check-gpu`, as far as a machine without a GPU can tell."""

import os
import re

from check_gpu import steps
from making import ROOT, class_folders
from running import command
from speed import gpu
from speed.data import Bench


def test_with_no_time_left_the_results_file_still_names_every_step(tmp_path):
    variables = {"OUT": str(tmp_path / "out")}
    done = command(ROOT / "scripts/check-gpu", "--minutes=0", cwd=tmp_path, env=variables)
    text = (tmp_path / "out/check-gpu.md").read_text()
    listed = re.findall(r"^\| (.+) \| NOT RUN \|", text, re.MULTILINE)
    assert done.code == 1 and {"kernels", "`train` to the GPU"} <= {*listed}
    files = {step.partition("::")[0] for step in listed if "::" in step}
    assert files == {f"tests/gpu/test_{name}.py" for name in ("cells", "loader", "pipeline")}


def test_a_step_that_hangs_is_ended_and_what_it_said_is_kept(tmp_path):
    result = steps.run(["sh", "-c", "echo begun; sleep 600"], os.environ, tmp_path, limit=1)
    assert (result.status, result.output) == (steps.OUT_OF_TIME, "begun")


def test_the_benchmark_goes_on_after_a_cell_fails(source, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    class_folders(source, 2)
    rows = [row.row() for row in gpu.measure(Bench(source, tmp_path, rounds=1, scale=0.002))]
    assert all("**failed**" in row and "device=cuda, but torch" in row for row in rows)
    assert "nvJPEG decodes all" in rows[2] and "`torch` on tar" in rows[4]
