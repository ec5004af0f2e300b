import numpy as np
import pytest

from feedrate.bench.cells import Cell, copy_key
from feedrate.bench.trials import COLUMNS
from feedrate.report.recommendation import finalists, pick, recommend
from feedrate.report.summary import read_summary, summarise, write_summary


def trials(format, loader, rates, stage="round", status="ok", speed=1, quality=1, **cell):
    cell = {"storage": "local", "workload": "train", "tuned": True, "batch_size": 128} | cell
    columns = dict.fromkeys(COLUMNS, 1) | Cell(format=format, loader=loader, **cell).columns()
    columns |= {"status": status, "reason": "", "settings": {"threads": 2}, "epoch_samples": 9}
    columns |= {"other_load": 0, "projected": None, "job": ""}
    check = columns | {"stage": "check", "status": "ok", "shuffle_quality": quality}
    timed = [
        columns | {"stage": stage, "samples_per_s": rate, "reference_per_s": reference}
        for rate, reference in zip(rates, np.broadcast_to(speed, len(rates)), strict=True)
    ]
    return [check, *timed]


def answer(*rows, path="/data", cache="warm"):
    summary = summarise([trial for group in rows for trial in group], {}, cache)
    return summary, recommend(summary, {copy_key(row): path for row in summary})


def steady(rate):
    return [rate * 0.99, rate, rate * 1.01]


def test_the_recommendation_comes_from_train_and_names_the_best_without_our_loader():
    _, found = answer(
        trials("zarr", "feedrate", steady(9000), workload="raw"),
        trials("tar", "feedrate", steady(300)),
        trials("zarr", "feedrate", steady(295)),
        trials("tar", "dali", steady(200)),
        trials("files", "torch", steady(100)),
        trials("files", "feedrate", steady(150)),
    )
    assert (found["format"], found["loader"], found["speedup_vs_files"]) == (
        "tar",
        "feedrate",
        pytest.approx(2),
    )
    assert [cell.split(".")[1] for cell in found["ties"]] == ["zarr"]
    assert found["without_feedrate"]["loader"] == "dali"


def test_loose_files_win_a_tie():
    _, found = answer(trials("tar", "dali", steady(103)), trials("files", "dali", steady(100)))
    assert (found["format"], found["speedup_vs_files"], len(found["ties"])) == ("files", 1, 1)


def test_a_lead_that_may_be_noise_is_no_reason_to_convert_and_widens_no_place():
    summary, found = answer(
        trials("tar", "dali", steady(2000)), trials("files", "dali", [500, 1000, 2000])
    )
    assert (found["format"], len(found["ties"])) == ("files", 1)
    assert [row["place"] for row in summary] == [1, 2]


def test_after_single_rounds_only_a_lead_that_would_be_advice_gets_a_final():
    def confirmed(tar):
        rates = {"tar": tar, "zarr": 990, "files": 1000}
        summary, found = answer(*(trials(f, "dali", [r], tuned=False) for f, r in rates.items()))
        assert found["format"] == "files"
        return [row["format"] for row in finalists(summary)]

    assert (confirmed(1350), confirmed(1080)) == (["tar", "files"], [])


def test_a_cheap_copy_that_ties_with_the_leader_needs_a_sure_lead_of_its_own():
    rates = {"tar": 1110, "zarr": 1060, "files": 1000}
    summary, _ = answer(*(trials(format, "dali", steady(r)) for format, r in rates.items()))
    summary[1]["cpu_ms_per_sample"] /= 2
    assert pick(summary)[0]["format"] == "tar"


def test_a_final_on_one_storage_does_not_hide_a_faster_storage():
    rates = {("a", "tar"): 600, ("a", "files"): 300, ("b", "files"): 2000, ("b", "tar"): 1990}
    summary, _ = answer(
        *(trials(f, "dali", [r], storage=s, tuned=False) for (s, f), r in rates.items())
    )
    assert [row["samples_per_s"] for row in finalists(summary)] == pytest.approx([2000, 600, 300])


def test_a_rate_that_holds_only_for_a_subset_is_ranked_apart_and_not_recommended():
    lucky = [trial | {"projected": False} for trial in trials("tar", "torch", steady(900))]
    summary, found = answer(lucky, trials("files", "torch", steady(100)))
    assert found["format"] == "files" and summary[1]["ranking"].endswith(".unprojected")
    assert summary[1]["speedup_vs_files"] is None


@pytest.mark.parametrize(("marked", "projected"), [(1, True), (2, False), (3, False)])
def test_a_cell_is_marked_only_if_half_of_its_rounds_are(marked, projected):
    check, *rounds = trials("files", "torch", [100] * 4)
    for number, trial in enumerate(rounds):
        trial |= {"projected": False, "reason": "waste"} if number < marked else {"projected": True}
    (row,), _ = answer([check, *rounds])
    assert (row["projected"], row["reason"]) == (projected, "" if projected else "waste")


def test_among_converted_ties_less_cpu_wins_and_then_less_disk():
    def winner(cpu, disk):
        summary, _ = answer(*(trials(f, "dali", steady(103 - n)) for n, f in enumerate(cpu)))
        for row in summary:
            row |= {"cpu_ms_per_sample": cpu[row["format"]], "disk_bytes": disk[row["format"]]}
        return pick(summary)[0]["format"]

    disk = {"tar": 200, "tfrecord": 100, "zarr": 300}
    assert winner({"tar": 2, "tfrecord": 2, "zarr": 1}, disk) == "zarr"
    assert winner({"tar": 2, "tfrecord": 2.1, "zarr": 2}, disk) == "tfrecord"
    assert winner({"tar": 2, "tfrecord": 2.1, "zarr": 2}, disk | {"tar": 102}) == "tar"


def test_the_margins_interval_holds_the_true_ratio_in_19_of_20_runs():
    random, hits = np.random.default_rng(0), 0
    for _ in range(200):
        rates = np.exp(random.normal(0, 0.08, (2, 5))) * [[150], [100]]
        _, found = answer(trials("tar", "dali", rates[0]), trials("files", "dali", rates[1]))
        assert found["speedup_ci_high"] < 1.6 * found["speedup_ci_low"]
        hits += found["speedup_ci_low"] < 1.5 < found["speedup_ci_high"]
    assert hits >= 184


def test_storages_can_tie():
    one, other = (
        trials("tar", "dali", steady(r), storage=s) for s, r in (("a", 1002), ("b", 1000))
    )
    _, found = answer(one, other)
    assert (found["storage"], [cell[0] for cell in found["ties"]]) == ("a", ["b"])


def test_the_final_decides_though_the_machine_slowed_down():
    rounds = {"tar": 1200, "tfrecord": 1210, "zarr": 1000, "files": 800}
    final = {"tar": 1300, "tfrecord": 1150, "files": 800}
    speed = np.array([0.8, 1, 1.25])
    summary, found = answer(
        *(trials(format, "dali", rate * speed, speed=speed) for format, rate in rounds.items()),
        *(
            trials(format, "dali", 0.7 * rate * speed, "final", speed=0.7 * speed)
            for format, rate in final.items()
        ),
    )
    assert (found["format"], found["ties"]) == ("tar", [])
    assert found["speedup_vs_files"] == pytest.approx(1300 / 800)
    assert [row["format"] for row in summary] == ["tar", "tfrecord", "zarr", "files"]
    assert [row["timed_per_s"] for row in summary] == pytest.approx([910, 805, 1000, 560])


def test_only_tuned_well_shuffled_lossless_cells_in_trainings_cache_state_decide():
    cold = {"cache": "cold"}
    summary, found = answer(
        trials("files", "dali", steady(100), **cold),
        trials("tar", "dali", steady(150), variant="p", images="png", **cold),
        trials("tar", "dali", steady(900), variant="j", images="jpeg-256", **cold),
        trials("tar", "dali", steady(900), quality=0.49, **cold),
        trials("tar", "dali", steady(900), tuned=False, **cold),
        trials("tar", "dali", steady(900), access="sequential", **cold),
        trials("tar", "dali", steady(900), sweep="workers=8", **cold),
        trials("tar", "dali", steady(900)),
        cache="cold",
    )
    assert (found["variant"], found["speedup_vs_files"]) == ("p", pytest.approx(1.5))
    assert len({row["ranking"] for row in summary}) == 7
    (lossy,) = (row for row in summary if row["lossy"])
    assert lossy["speedup_vs_files"] == pytest.approx(9)
    (weak,) = (row for row in summary if row["ranking"].endswith("weak-shuffle"))
    assert weak["reason"] == "its shuffle quality is 0.49, under 0.6"


def test_results_from_unlike_machines_are_not_ranked_or_compared():
    elsewhere = [trial | {"cores": 64} for trial in trials("tar", "dali", steady(900))]
    summary, _ = answer(trials("files", "dali", steady(100)), elsewhere)
    assert [(row["place"], row["speedup_vs_files"]) for row in summary] == [(1, 1), (1, None)]


def test_defaults_that_the_search_chose_take_the_tuned_rounds():
    summary, _ = answer(trials("tar", "dali", steady(70)), trials("tar", "dali", [], tuned=False))
    assert [(row["tuned"], round(row["samples_per_s"])) for row in summary] == [
        (True, 70),
        (False, 70),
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
        pytest.approx(100),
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
    assert {round(row["samples_per_s"]) for row in finalists(summary)} == {*rates.values(), 200, 90}
