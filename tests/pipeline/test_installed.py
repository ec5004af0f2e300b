"""Installed outside the checkout, `feedrate run` does the main job."""

import os
import re
import shutil

import pytest

from making import ROOT, write_files
from running import BRIEF, command, install, wheel


def text_in_a_browser(page, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if browser is None:
        pytest.skip("no Chromium to open the report in")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    options = [*(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/browser"]
    return command(browser, *options, page.as_uri(), cwd=tmp_path, check=True).text


@pytest.mark.slow
# The test of the cluster installs a wheel too.
@pytest.mark.parametrize("origin", [pytest.param("wheel", marks=pytest.mark.exhaustive), "git"])
def test_an_installed_copy_makes_a_report_in_which_names_stay_text(tmp_path, source, origin):
    from_git = origin == "git" and (ROOT / ".git").exists()
    program = install(f"git+{ROOT.as_uri()}" if from_git else wheel(tmp_path), tmp_path)

    write_files(source, ["<script>alert(1)/a.jpg", "b/b.jpg"])
    write_files(source, {"b/<img src=x>.jpg": b""})
    (tmp_path / "zarr.py").write_text("raise SystemExit('a file in the working directory ran')")
    settings = ["--config", "source=source", *BRIEF, "zarr"]
    result = command(program, "run", *settings, cwd=tmp_path, check=True)
    assert str(tmp_path / "env") in result.text and "1 bad file" in result.text
    command(program, "verify", "results/data/zarr", cwd=tmp_path, check=True)

    report = tmp_path / "results/report.html"
    assert not re.search(
        r"""(src|href)=["'](?!#|data:|contact_sheet)|url\((?!#)|@import""", report.read_text()
    )
    dom = text_in_a_browser(report, tmp_path)
    assert "&lt;script&gt;alert(1)" in dom
    assert "&lt;img src=x&gt;.jpg" in report.with_name("contact_sheet.html").read_text()
    tags = re.sub(r'="[^"]*"', "", dom)  # within quotes, some browsers leave a "<" as it is
    assert tags.count("<script") == 1 and 'src="x"' not in dom and "<svg" in tags
