"""The versions that feedrate says it takes."""

import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from making import ROOT
from running import command


@pytest.mark.parametrize(
    ("name", "version"),
    [("pydantic", "2.7.4"), ("zarr", "3.1.3"), ("opencv-python-headless", "4.10.0.82")],
)
def test_a_version_that_fails_on_import_is_not_allowed(name, version):
    lines = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert version not in {need.name: need.specifier for need in map(Requirement, lines)}[name]


def test_a_python_that_cannot_install_the_lock_is_refused_before_anything_is_made(tmp_path):
    for name in ("scripts/install", "envs/lock.txt", "pyproject.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    newer = "import sys; sys.version_info = (3, 15, 0); exec(sys.argv[2])"
    (tmp_path / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{newer}" "$@"\n')
    (tmp_path / "python").chmod(0o755)
    done = command("scripts/install", cwd=tmp_path, env={"PYTHON": "./python"})
    assert "3.11 to 3.14" in done.complaint and not (tmp_path / ".venv").exists()
