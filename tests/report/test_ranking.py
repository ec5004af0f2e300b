import ast

import numpy as np
import pytest

from feedrate.bench.cells import Cell
from feedrate.report import statistics
from feedrate.report.loader_code import loader_code
from feedrate.report.recommendation import finalists, recommend
from feedrate.report.summary import read_summary, summarise, write_summary
from feedrate.report.verdict import verdict


def trials(format, loader, rates, workload="train", stage="round", status="ok", storage="local"):
    work = {"format": format, "loader": loader, "workload": workload, "batch_size": 128}
    columns = Cell(storage=storage, tuned=True, **work).columns()
    columns |= dict.fromkeys(("mb_per_s", "cpu_s", "first_batch_s", "samples", "steady_samples"), 1)
    columns |= {"stage": stage, "status": status, "reason": "", "settings": {"threads": 2}}
    return [columns | {"samples_per_s": rate, "epoch_samples": 9} for rate in rates]


def answer(*rows, path="/data"):
    summary = summarise([trial for group in rows for trial in group], {})
    return summary, recommend(summary, {(r["storage"], r["format"]): path for r in summary})


def steady(rate):
    return [rate * 0.99, rate, rate * 1.01]


def test_the_interval_is_students_on_the_logarithms():
    # e ± e^(4.303 × 1/√3)
    assert statistics.interval([1, np.e, np.e**2]) == pytest.approx((0.2267, 32.60), rel=1e-3)
    assert statistics.interval([5]) is None


def test_intervals_cover_the_truth_and_equal_loaders_tie():
    random = np.random.default_rng(0)
    rounds = np.exp(random.normal(0, 0.08, (2000, 2, 3))).tolist()
    covered = [low <= 1 <= high for low, high in (statistics.interval(one) for one, _ in rounds)]
    assert 0.935 < np.mean(covered) < 0.97
    assert (
        np.mean([max(statistics.places({"a": a, "b": b}).values()) == 1 for a, b in rounds]) > 0.95
    )


def test_cells_share_the_place_of_the_fastest_unplaced_cell_that_they_tie_with():
    rates = {
        "a": steady(100),
        "b": steady(96),
        "c": steady(92),
        "d": [70, 88, 110],
        "e": steady(50),
    }
    assert statistics.places(rates) == {"a": 1, "b": 1, "c": 3, "d": 3, "e": 5}
    assert statistics.places({"a": [115], "b": [100], "c": [90]}) == {"a": 1, "b": 1, "c": 3}


def test_the_recommendation_comes_from_train_and_names_the_best_without_our_loader():
    _, found = answer(
        trials("zarr", "feedrate", steady(9000), workload="raw"),
        trials("tar", "feedrate", steady(300)),
        trials("zarr", "feedrate", steady(295)),
        trials("tar", "dali", steady(200)),
        trials("files", "torch", steady(100)),
        trials("files", "feedrate", steady(150)),
    )
    assert (found["format"], found["loader"], found["speedup_vs_files"]) == ("tar", "feedrate", 2)
    assert [cell.split(".")[1] for cell in found["ties"]] == ["zarr"]
    assert found["without_feedrate"]["loader"] == "dali"


def test_loose_files_win_a_tie():
    _, found = answer(trials("tar", "dali", steady(103)), trials("files", "dali", steady(100)))
    assert (found["format"], found["speedup_vs_files"], len(found["ties"])) == ("files", 1, 1)


def test_noise_on_loose_files_does_not_make_them_win():
    summary, found = answer(
        trials("tar", "dali", steady(2000)), trials("files", "dali", [700, 1000, 1400])
    )
    assert (found["format"], len(found["ties"])) == ("tar", 1)
    summary[0] |= {"conversion_s": 1, "disk_bytes": 1}
    facts = {"demo": False, "bad": 0, "gone": [], "copies": [], "drift": 1, "source_bytes": 1}
    facts |= {"machine": {"memory_bytes": 2}, "settings": {"target_rate": 1500}}
    words = verdict(summary, found, facts)
    assert words.headline == "Use WebDataset tar with DALI."
    assert words.reasons[-1] == "1 of 2 pairs reach your target of 1,500 samples/s."
    assert [caution[:25] for caution in words.cautions] == ["The rounds were too noisy"]


def test_storages_can_tie():
    one, other = (
        trials("tar", "dali", steady(r), storage=s) for s, r in (("a", 1002), ("b", 1000))
    )
    _, found = answer(one, other)
    assert (found["storage"], [cell[0] for cell in found["ties"]]) == ("a", ["b"])


def test_the_final_decides_though_the_machine_slowed_down():
    rounds = {"tar": 1200, "tfrecord": 1210, "zarr": 1050, "files": 900}
    final = {"tar": 1000, "tfrecord": 900, "files": 720}
    summary, found = answer(
        *(trials(format, "dali", steady(rate)) for format, rate in rounds.items()),
        *(trials(format, "dali", steady(rate), stage="final") for format, rate in final.items()),
    )
    assert (found["format"], found["samples_per_s"]) == ("tar", 1000)
    assert found["speedup_vs_files"] == pytest.approx(1000 / 720)
    assert [(row["format"], row["place"]) for row in summary] == [
        ("tar", 1),
        ("tfrecord", 2),
        ("zarr", 3),
        ("files", 4),
    ]


def test_a_cell_that_failed_once_has_no_rate_and_no_place(tmp_path):
    summary, found = answer(
        trials("tar", "dali", steady(900)),
        trials("tar", "dali", [None], stage="final", status="wrong"),
        trials("zarr", "torch", steady(100), storage="NA"),
        trials("zarr", "torch", [5000], stage="tuning", storage="NA"),
    )
    assert (found["format"], found["samples_per_s"], found["speedup_vs_files"]) == (
        "zarr",
        100,
        None,
    )
    write_summary(tmp_path / "summary.csv", summary)
    rows = {row["storage"]: row for row in read_summary(tmp_path / "summary.csv")}
    assert [rows["local"][key] for key in ("status", "samples_per_s", "place")] == [
        "wrong",
        None,
        None,
    ]
    assert (rows["NA"]["place"], rows["NA"]["rounds"], rows["NA"]["settings"]) == (
        1,
        3,
        {"threads": 2},
    )


def test_with_no_passing_cell_there_is_no_recommendation():
    _, found = answer(trials("tar", "dali", [None], stage="check", status="unsupported"))
    assert (found["cell"], found["ties"], found["without_feedrate"]) == (None, [], None)


def test_the_final_holds_every_format_and_the_best_rivals():
    rates = {"tar": 500, "zarr": 400, "tiledb": 300, "recordio": 250, "files": 100}
    rivals = {"tar": 200, "zarr": 190, "files": 90}
    summary, _ = answer(
        *(trials(format, "feedrate", steady(rate)) for format, rate in rates.items()),
        *(trials(format, "dali", steady(rate)) for format, rate in rivals.items()),
    )
    assert {row["samples_per_s"] for row in finalists(summary)} == {*rates.values(), 200, 90}


@pytest.mark.parametrize("loader", ["feedrate", "dali"])
def test_a_path_stays_text_in_loader_py(loader):
    path = '/data/"""\n\'{x}\\é'
    code = loader_code(*answer(trials("tar", loader, steady(1)), path=path), 0, "train")
    assert path in [getattr(node, "value", None) for node in ast.walk(ast.parse(code))]
