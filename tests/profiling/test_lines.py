from dataclasses import replace

import pytest

import contents
import making
from feedrate.bench.isolation import isolated
from feedrate.bench.profile import lines
from feedrate.bench.profile.profiler import Profiler
from feedrate.errors import FeedrateError

PACKAGE = {
    "augment/__init__.py": "",
    "augment/first.py": """def run(sample):
    from augment.deep.late import twins
    return twins()
""",
    "augment/deep/__init__.py": "",
    "augment/deep/late.py": """
def twins():
    def one():
        return 1
    def other():
        return 1
    return {"n": one() + other() + other()}
""",
    "augment/unused.py": "raise SystemExit('nothing imports this')",
}


@pytest.mark.parametrize(
    ("loader", "settings"), [("torch", {"workers": 2, "library": "wids"}), ("feedrate", {})]
)
def test_a_submodule_that_only_workers_import_has_its_lines_counted(
    stored, tmp_path, loader, settings
):
    making.write_files(tmp_path, {name: text.encode() for name, text in PACKAGE.items()})
    function = f"{tmp_path}/augment/first.py:run"
    subject = contents.subject(stored("arrays", "tar"), loader, "train", function=function)
    places = isolated(lines.locate, ["augment", "wave"], function, timeout=60).value
    timings = isolated(lines.record, replace(subject, settings=settings), 0, places, timeout=60)
    hits = {(name.rpartition(".")[2], n): own[0] for (*_, name, n), own in timings.value.items()}
    assert hits["run", 3] >= 8
    assert (hits["one", 4], hits["other", 6]) == (hits["run", 3], 2 * hits["run", 3])
    text = lines.as_text(timings.value, places)
    assert "augment.deep.late: twins" in text and "one() + other()" in text
    assert lines.silent(timings.value, places) == ["wave"]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("pillow", 'no module "pillow"'), ("wids.nope.x", "no module"), ("sys", "is compiled")],
)
def test_a_package_without_lines_is_refused_before_any_profiling(name, complaint):
    with pytest.raises(FeedrateError, match=complaint):
        Profiler(0, 60).profile(contents.subject(None, "torch", "raw"), [name])
