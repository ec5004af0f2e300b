"""A report claims only what was timed, on what the user has, and can be shared."""

import json

import numpy as np
import pandas as pd
import pytest

from examples.videos import write_video
from making import jpeg, write_files
from running import BRIEF, snakemake

pytestmark = pytest.mark.slow

CODE = {
    "mine.py": b"from helper import size\ndef measure(sample): return {'size': size(sample)}",
    "helper.py": b"def size(sample):\n    open('called', 'w').close()\n    return len(sample)",
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """A table of MP4s, each with a picture; one is a duplicate, and one is bad."""
    root = tmp_path_factory.mktemp("videos")
    files = {f"private{n}.jpg": jpeg(n % 19) for n in range(20)} | {"private20.jpg": b""}
    write_video(root / "video.mp4", np.zeros((2, 16, 16, 3), np.uint8))
    video = (root / "video.mp4").read_bytes() + b"\0\0\0\x09free"
    files |= {f"private{n}.mp4": video + bytes([n % 19]) for n in range(21)}
    rows = "".join(f"private{n}.jpg,private{n}.mp4,{n % 2}\n" for n in range(21))
    write_files(root / "source", files | {"all.csv": f"image,video,label\n{rows}".encode()})
    write_files(root, CODE)
    config = ["source=source/all.csv", *BRIEF, "formats=files", "workloads=train,eval"]
    config += ["target_rate=1", "diagnose=true", "max_bad_percent=10", "eval_function=mine:measure"]
    return root, snakemake(root, config=config).text


def test_a_field_that_is_not_decoded_leaves_the_target_open(videos):
    root, text = videos
    assert "Will it feed my GPU? Unknown.\n" in text and 'Decoding "video" was not timed' in text
    assert "meet your target" not in text and "utilisation" not in text
    answer = json.loads((root / "results/recommendation.json").read_text())
    assert (answer["target_rate"], answer["undecoded"]) == (None, ["video"])


def test_the_report_holds_no_sample_and_links_to_the_contact_sheet(videos):
    results = videos[0] / "results"
    for name in ("report.html", "report.md"):
        assert not any(part in (results / name).read_text() for part in ("base64", "private"))
    assert 'href="contact_sheet.html"' in (results / "report.html").read_text()
    sheet = (results / "contact_sheet.html").read_text()
    assert sheet.count("data:image/jpeg;base64") == 20
    assert "private20" in sheet and "Some of the duplicates" in sheet


def test_eval_function_is_timed_and_an_edit_to_its_imports_measures_again(videos):
    root, _ = videos
    rows = pd.read_csv(root / "results/summary.csv")
    assert rows.set_index("workload").status.to_dict() == {"train": "ok", "eval": "ok"}
    assert (root / "called").exists()
    assert "run mine.py:measure on each sample" in (root / "results/report.html").read_text()
    assert not snakemake(root, "-n").jobs
    (root / "helper.py").write_bytes(CODE["helper.py"] + b" + 1")
    jobs = snakemake(root, "-n").jobs
    assert "bench_files" in jobs and "verify" not in jobs


def test_json_lines_get_no_margin_over_loose_files_and_no_word_on_the_gpu(tmp_path, source):
    for part in range(3):
        lines = (json.dumps({"text": f"line {n} of part {part}"}) for n in range(20))
        (source / f"part{part}.jsonl").write_text("\n".join(lines))
    config = ["source=source", *BRIEF, "formats=files,tar", "workloads=train", "target_rate=1"]
    text = snakemake(tmp_path, config=config).text
    assert "×" not in text and "Will it feed my GPU? Unknown.\n" in text
    rows = pd.read_csv(tmp_path / "results/summary.csv")
    assert set(rows.status) == {"ok"} and rows.speedup_vs_files.isna().all()
