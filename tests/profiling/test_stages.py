import time
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest

import contents
from feedrate.bench.profile import stopwatch
from feedrate.bench.profile.driving import Window
from feedrate.bench.profile.profiler import Profiler
from feedrate.bench.profile.stages import Cost, Stages, costs
from feedrate.bench.profile.stopwatch import Span
from feedrate.bench.trial_config import search_space
from feedrate.stages import Stage

PLANTED = """
import time

def spin(sample):
    until = time.thread_time() + 0.003
    while time.thread_time() < until:
        pass
    return {"n": 1}
"""


def stages_of(subject):
    subject = replace(subject, settings=search_space(subject).first_guess)
    return Profiler(0.02, 120).stages(subject)


def test_a_moment_belongs_to_the_innermost_stage(monkeypatch):
    ticks = count()
    clocks = SimpleNamespace(perf_counter=lambda: next(ticks), thread_time=time.thread_time)
    monkeypatch.setattr(stopwatch, "time", clocks)
    watch = stopwatch.Stopwatch()
    monkeypatch.setattr(Stage, "timer", watch)
    with Stage("read"):
        with Stage("decode", waits=True):
            [next(ticks) for _ in range(9)]
        with Stage("read"):
            pass
    spans = [Span._make(span) for span in watch._spans]
    assert [(s.stage, s.end - s.start, s.waits) for s in spans] == [
        ("read", 1, False),
        ("decode", 10, False),
        ("read", 1, False),
    ]


def test_only_work_inside_the_window_counts_and_no_wait_counts_twice():
    spans = [
        Span("decode", 0, 4, 4, False, 1),  # before it
        Span("decode", 8, 12, 2, False, 1),  # half inside
        Span("read", 12, 18, 1, False, 1),
        Span("read", 12, 18, 1, True, 2),  # the request that the first thread waits for
    ]
    found = costs(spans, Window(10, 20, samples=2, cpu_s=4))
    assert found == {"decode": Cost(1, 0.5), "read": Cost(3.5, 1)}
    assert Stages(found, 2, 2, 10).as_csv().splitlines() == [
        "stage,ms_per_sample,share,cpu_ms_per_sample,method",
        "read,3500,0.7,1000,in place",
        "decode,1000,0.2,500,in place",
        "other,500,0.1,500,remainder",
    ]


@pytest.mark.parametrize(
    ("content", "loader", "between"),
    [
        ("coco", "torch", "decode crop resize flip boxes"),
        ("coco", "feedrate", "decode resize boxes"),
        ("coco", "dali", "decode crop resize flip boxes"),
        ("clips", "feedrate", "decode jitter flip"),
        ("clips", "dali", "decode jitter flip"),
        ("few sounds", "torch", "decode resample cut"),
        ("few sounds", "dali", "decode cut"),
        ("arrays", "feedrate", ""),
    ],
)
def test_every_stage_of_a_content_is_timed(stored, content, loader, between):
    stages = stages_of(contents.subject(stored(content, "tar"), loader, "train", 4))
    expected = ["read", *between.split(), "collate", "transfer", "other"]
    assert [name for name, *_ in stages.rows] == expected
    assert all(cost.cpu > 0 for name, cost in stages.costs.items() if name != "read")


def test_eval_has_no_flip(stored):
    stages = stages_of(contents.subject(stored("mixed", "tar"), "torch", "eval"))
    assert "resize" in stages.costs and "flip" not in stages.costs


def test_a_known_cost_in_the_workers_is_found_again(stored, tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED)
    function = f"{tmp_path}/planted.py:spin"
    stages = stages_of(contents.subject(stored("arrays", "tar"), "torch", "train", 4, function))
    assert stages.costs["function"].cpu == pytest.approx(0.003, rel=0.3)
