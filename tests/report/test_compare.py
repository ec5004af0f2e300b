import csv
import io
import json
from dataclasses import replace

import pytest

from feedrate.bench.trials import TrialLog
from feedrate.cli import main
from feedrate.report.compare.changes import PASSED, REGRESSED, compare
from feedrate.report.summary import summarise, write_summary
from report.simulating import FORMATS, Machine, alarms

TWO = ("files", "tar")
CELL = "local.tar.default.feedrate.train.shuffled.warm.b128.w1.cpu.tuned"


def saved(folder, run, **statuses):
    """An outdir. `statuses` gives that of a loader's cells."""
    trials = [t | {"status": statuses.get(t["loader"], "ok")} for t in run.trials]
    trials = [t | {"reason": "=it broke\x1b[2J" * (t["status"] != "ok")} for t in trials]
    (folder / "benchmarks/tar").mkdir(parents=True)
    log = TrialLog(folder / "benchmarks/tar/trials.csv", "")
    log.rows = trials
    log.save()
    write_summary(folder / "summary.csv", summarise(trials, {}))
    return folder


def rewrite(path, change=lambda row: row, encoding="utf-8", **dialect):
    rows = [change(row) for row in csv.DictReader(io.StringIO(path.read_text()))]
    with open(path, "w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, [*rows[0]], **dialect)
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def machine():
    return Machine(0, formats=["tar"], noise=0.02)


@pytest.fixture
def against(tmp_path, machine, capsys):
    """Compares an outdir with an earlier one, and gives the status and all that is printed."""
    earlier = saved(tmp_path / "a", machine.run())

    def run(later, *options):
        status = main(["compare", str(earlier), str(later), *options])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("preset", ["quick", "standard"])
def test_drift_and_noise_seldom_raise_an_alarm(preset):
    assert alarms("nothing", 20, preset=preset, formats=TWO) <= 0.05


@pytest.mark.parametrize(
    ("what", "preset"),
    [("a loader", "quick"), ("every cell", "standard"), ("a loader", "standard")],
)
def test_a_slowdown_of_a_quarter_is_caught(what, preset):
    assert alarms(what, 5, preset=preset, formats=FORMATS[:4]) == 1


def test_a_machine_at_half_speed_is_no_regression_but_a_loader_at_half_speed_is(machine):
    earlier, later = machine.run(), machine.run(lambda cell: 0.5)
    assert compare(earlier, later, 10).status == REGRESSED
    for trial in later.trials:
        trial["reference_per_s"] /= 2
    assert compare(earlier, later, 10).status == PASSED


def test_cells_that_lose_exactly_the_same_count_as_a_family():
    earlier = Machine(0, "quick").run()
    later = Machine(0, "quick").run(lambda cell: 0.75 if cell.loader == "torch" else 1)
    found = compare(earlier, later, 10)
    assert {f.loader for f, shift in found.families.items() if found.slowed(shift)} == {"torch"}


def test_a_crowded_machine_raises_no_alarm(tmp_path, machine, against):
    status, text = against(saved(tmp_path / "b", machine.run(lambda cell: 0.5, other_load=0.6)))
    assert (status, "other programs used 60% of the processors during B" in text) == (0, True)


def test_the_slow_cell_is_named_and_the_threshold_can_let_it_pass(tmp_path, machine, against):
    later = saved(tmp_path / "b", machine.run(lambda cell: 0.6 if cell.id == CELL else 1))
    status, text = against(later)
    [row] = [line for line in text.splitlines() if "REGRESSION" in line]
    assert (status, row.split("  ")[0]) == (1, "tar + feedrate, train")
    status, text = against(later, "--threshold", "50")
    assert (status, text.count("slower, within the threshold")) == (0, 1)


def test_a_gain_is_shown_and_passes(tmp_path, machine, against):
    later = saved(tmp_path / "b", machine.run(lambda cell: 2 if cell.loader == "dali" else 1))
    status, text = against(later)
    assert status == 0
    assert any(line.startswith("all dali") and line.endswith("faster") for line in text.split("\n"))


@pytest.mark.parametrize(
    ("now", "wanted"), [("failed", 1), ("wrong", 1), ("timeout", 1), ("unsupported", 0)]
)
def test_a_cell_that_now_fails_is_a_regression(tmp_path, machine, against, now, wanted):
    status, text = against(saved(tmp_path / "b", machine.run(), dali=now))
    assert (status, now in text, "\x1b" in text, "'=" in text) == (wanted, True, False, False)


def test_what_differs_is_told(tmp_path, machine, against):
    run = machine.run(versions={"simplejpeg": "1.9.0", "torch": "2.14.0"})
    cells = {name: result for name, result in run.cells.items() if name != CELL}
    later = saved(tmp_path / "b", replace(run, cells=cells))
    for name, seed in zip("ab", (0, 1), strict=True):
        (tmp_path / name / ".feedrate").mkdir()
        (tmp_path / name / ".feedrate/settings.json").write_text(
            json.dumps({"source": {"n": seed}})
        )
    status, text = against(later)
    wanted = {"versions: torch 2.13.0 -> 2.14.0", "settings: source.n 0 -> 1"}
    assert status == 0
    assert {*wanted, "only in A: tar + feedrate, train"} <= {*text.splitlines()}
    assert "the very same rounds" not in text
    assert "the very same rounds" in against(tmp_path / "a")[1]


@pytest.mark.parametrize(
    ("columns", "why"),
    [({"cores": 64}, "the machines differ"), ({"epoch_samples": 5000}, "the datasets differ")],
)
def test_unlike_work_is_shown_but_not_judged(tmp_path, machine, against, columns, why):
    status, text = against(saved(tmp_path / "b", machine.run(lambda cell: 0.3, **columns)))
    assert (status, text.splitlines()[-1]) == (2, f"Nothing was compared: {why}.")


def test_runs_with_no_cell_in_common_decide_nothing(tmp_path, against):
    assert against(saved(tmp_path / "b", Machine(0, formats=["zarr"]).run()))[0] == 2


def test_runs_with_another_reference_decoder_are_still_compared(tmp_path, machine, against):
    run = machine.run(lambda cell: 0.2, reference_per_s=1, versions={"simplejpeg": "0.1"})
    status, text = against(saved(tmp_path / "b", run))
    assert (status, "no reference trial in common" in text) == (1, True)


def test_rounds_without_a_reference_are_refused_by_name(tmp_path, machine, against):
    later = saved(tmp_path / "b", machine.run())
    rewrite(later / "benchmarks/tar/trials.csv", lambda row: row | {"reference_per_s": ""})
    status, text = against(later)
    assert (status, str(later) in text, "has no reference_per_s" in text) == (2, True, True)


def test_a_summary_saved_by_a_spreadsheet_is_read_right(tmp_path, machine, against):
    later = saved(tmp_path / "b", machine.run())
    before = against(later, "--all")
    shouted = {"True": "TRUE", "False": "FALSE"}
    rewrite(
        later / "summary.csv",
        lambda row: {name: shouted.get(text, text) for name, text in reversed(row.items())},
        "utf-8-sig",
        quoting=csv.QUOTE_ALL,
    )
    assert against(later, "--all") == before


@pytest.mark.parametrize(
    ("name", "how", "cause"),
    [
        ("summary.csv", {"delimiter": ";"}, "commas between columns"),
        ("summary.csv", {"encoding": "utf-16"}, "UTF-8"),
        ("summary.csv", {"change": lambda row: row | {"samples_per_s": "1,234"}}, "line 2"),
        ("summary.csv", {"change": lambda row: row | {"samples_per_s": "1.234"}}, "line 2"),
        ("trials.csv", {"change": lambda row: row | {"tuned": "TRUE"}}, "do not spell"),
        ("trials.csv", {"change": lambda row: row | {"samples_per_s": "nan"}}, "incomplete"),
        ("trials.csv", {"delimiter": ";"}, "commas between columns"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, machine, against, name, how, cause):
    later = saved(tmp_path / "b", machine.run())
    rewrite(path := next(later.rglob(name)), **how)
    status, text = against(later)
    assert (status, text.count("\n"), str(path) in text, cause in text) == (2, 1, True, True)


def test_bad_arguments_never_pass_for_a_regression(tmp_path, against):
    assert against(tmp_path / "typo") == (
        2,
        f'feedrate: "{tmp_path}/typo" is no folder. Give the outdir of a finished run.\n',
    )
    assert [against(tmp_path / "a", "--threshold", n)[0] for n in ("-1", "nan", "100")] == [2] * 3
