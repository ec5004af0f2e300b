"""From trials with known rates to bottlenecks, advice, costs and answers."""

import pytest

import made_up
from feedrate.bench.cells import copy_key
from feedrate.bench.diagnosis import labels
from feedrate.bench.diagnosis.probing import labelled
from feedrate.report import markdown
from feedrate.report.bottlenecks import add_bottlenecks
from feedrate.report.diagnosis import findings
from feedrate.report.recommendation import SourceSize, cost, recommend
from feedrate.report.verdict import verdict
from made_up import trials


def pair(format, train, raw, cold=None, **cell):
    rows = trials(format, "torch", train, **cell)
    rows += trials(format, "torch", raw, **cell | {"workload": "raw", "cache": "warm"})
    if cold:
        rows += trials(format, "torch", cold, **cell | {"workload": "raw"})
    return [row | {"mb_per_s": row["samples_per_s"] / 10} for row in rows]  # of 100 KB each


def probe(of, stage, label, rate=None, **values):
    row = of[-1] if of[-1]["workload"] == "train" else of[0]
    known = {"stage": stage, "samples_per_s": rate, "reference_per_s": 1, "waits_ms": [1]}
    return row | labelled(row, label).columns() | known | values


def ceilings(of, decoding=1e6, handover=1e6, megabytes=1e5, requests=1e6):
    name = labels.OPENS if of[0]["format"] == "files" else labels.READS
    return [
        probe(of, labels.CEILING, labels.DECODING, decoding),
        probe(of, labels.CEILING, labels.HANDOVER, handover),
        probe(of, labels.CEILING, labels.BANDWIDTH, mb_per_s=megabytes),
        probe(of, labels.CEILING, name, requests, requests_per_s=requests),
    ]


def judged(rows, diagnosis, target=None, cache="warm", copies=()):
    summary = made_up.summarise(rows, dict(copies), cache)
    *_, facts = made_up.results(rows)
    add_bottlenecks(summary, diagnosis, 1, target)
    answer = recommend(summary, {copy_key(row): "/data" for row in summary}, target)
    facts["findings"] = findings(summary, answer["cell"], diagnosis, 1, target)
    facts |= {"gone": [], "other_load": 0, "source_bytes": 1}
    facts["settings"]["target_rate"] = target
    facts["copies"] = [copy | {"record_bytes": 1e5} for copy in facts["copies"]]
    cells = {row["format"]: row for row in summary if row["decides"]}
    choice, answer["cost"] = cells[answer["format"]], None
    if choice["converted"]:
        whole = SourceSize(10, 50_000)
        answer["cost"] = cost(choice, made_up.copy(choice), cells.get("files"), whole, target)
    said = verdict(summary, answer, facts)
    words = {one.question: f"{one.short} {one.detail}" for one in said.answers}
    words["first"] = markdown.render(summary, said, facts).partition("\n")[0]
    return answer, words | {"headline": said.headline}, facts["findings"]


@pytest.mark.parametrize(
    ("rates", "limits", "bottleneck"),
    [
        ((900, 20_000), {"decoding": 1000}, "decoding"),
        ((900, 20_000), {"decoding": 9000, "handover": 1000}, "handover"),
        ((900, 1000), {"decoding": 9000}, "reading"),
        ((900, 20_000), {"decoding": 9000}, "overhead"),
        ((900, 20_000, 1000), {"decoding": 9000, "megabytes": 110}, "bandwidth"),
        ((900, 20_000, 1000), {"decoding": 9000, "requests": 5000}, "requests"),
        ((900, 1100, 1000), {"decoding": 9000, "requests": 5000}, "reading"),
    ],
)
def test_the_lowest_limit_is_the_bottleneck(rates, limits, bottleneck):
    cache = "cold" if len(rates) == 3 else "warm"
    rows = pair("files", *rates, cache=cache)
    assert judged(rows, ceilings(rows, **limits), cache=cache)[0]["bottleneck"] == bottleneck


@pytest.mark.parametrize(
    ("share", "raw", "bottleneck", "limit"),
    [
        (0.0, 20_000, "decoding", "Decoding and augmenting."),
        (None, 20_000, None, "Not reading. Alone, that allows 20,000 samples/s."),
        (0.4, 1000, "reading", "Reading the format."),
    ],
)
def test_what_the_gpu_decodes_is_held_to_no_ceiling_of_the_cpu(share, raw, bottleneck, limit):
    def on_gpu(share):
        settings = {"threads": 8, "gpu_decoding": share}
        return [
            row | {"settings": settings} for row in trials("tar", "feedrate", 900, device="cuda")
        ]

    rows = on_gpu(share) + trials("tar", "feedrate", raw, workload="raw")
    decoding = probe(on_gpu(0.0), labels.CEILING, labels.DECODING, 1000)
    answer, words, found = judged(rows, [decoding])
    assert (answer["device"], answer["bottleneck"]) == ("cuda", bottleneck)
    assert words["What limits the rate?"].startswith(limit)
    assert any("no ceilings" in note for note in found.notes) == (share != 0)


def test_a_ceiling_is_levelled_to_the_machines_usual_speed():
    rows = pair("tar", 900, 20_000)
    slow_spell = probe(rows, labels.CEILING, labels.DECODING, 500, reference_per_s=0.5)
    assert "allows 1,000 samples/s" in judged(rows, [slow_spell])[1]["What limits the rate?"]


def test_only_a_change_that_is_large_and_sure_is_advice():
    rows = pair("tar", 1000, 20_000)
    rates = {labels.UNCHANGED: (500, 510), labels.SHRUNK: (1050, 1071)}
    rates |= {"shard_size=64000000": (520, 530), "batch_size=512": (480, 720)}
    tried = [probe(rows, labels.CHANGE, label, r) for label, own in rates.items() for r in own]
    _, words, found = judged(rows, tried)
    assert {change.config: (round(change.gain, 2), change.helps) for change in found.changes} == {
        'variants="{px256: {formats: tar, images: jpeg, short_side: 256}}"': (2.1, True),
        "batch_size=512": (1.19, False),
        "shard_size=64MB": (1.04, False),
    }
    assert found.changes[0].samples_per_s == pytest.approx(2100)
    assert words["What would make it faster?"].startswith("Storing images as JPEG at 256 px: 2.1×")
    assert "lossy" in words["What would make it faster?"]


def test_a_conversion_that_was_only_tried_is_advised_as_such():
    rows = pair("files", 500, 9000)
    rates = {labels.UNCHANGED: (500, 510), "format=tar": (2000, 2040)}
    tried = [probe(rows, labels.CHANGE, label, r) for label, own in rates.items() for r in own]
    words = judged(rows, tried)[1]
    assert words["Will converting help?"].startswith("Yes: about 4.00×")
    assert words["headline"].startswith("Try converting to tar. Until then, use")
    assert judged(rows, tried, target=100)[1]["headline"].startswith("Use")


def test_a_failed_trial_is_a_note_and_no_figure():
    rows = pair("tar", 1000, 20_000)
    failed = probe(rows, labels.CEILING, labels.DECODING, status="failed", reason="no memory")
    answer, words, found = judged(rows, [failed, *ceilings(rows)[1:]])
    assert (answer["bottleneck"], len(found.ceilings)) == (None, 3)
    assert found.notes == ["The trial of decoding with tar + torch gave no result: no memory."]
    assert words["What limits the rate?"].startswith("Not measured. The diagnosis ran, but")
    assert "diagnose=true" in judged(rows, [])[1]["What limits the rate?"]


@pytest.mark.parametrize(("raw", "bottleneck"), [(1100, "reading"), (20_000, None)])
def test_reading_alone_can_explain_a_cell_with_no_other_ceiling(raw, bottleneck):
    rows, other = pair("zarr", 1000, raw), trials("tar", "feedrate", 100)
    handover = probe(other, labels.CEILING, labels.HANDOVER, 1e6)
    answer, words, _ = judged(rows + other, [handover])
    assert answer["bottleneck"] == bottleneck
    assert "diagnose=true" not in words["What limits the rate?"]


@pytest.mark.parametrize(
    ("target", "utilisations", "format", "converting", "feeding"),
    [
        (400, (0.99, 1), "files", "No: do not convert.", "Yes: 99%"),
        (400, (0.91, 1), "tar", "Yes: your model stalls less.", "Yes: 100%"),
        (4000, (0.12, 0.29), "tar", "Yes: 2.00×", "No: 29%"),  # 100 * 0.29 is under 29
        (400, (0.7, 1), "tar", "Yes", "Yes: 100%"),
        (100, (0.79, 0.81), "files", "No: do not convert.", "No: 79%"),  # short epochs stall both
        (480, (0.79, 0.81), "tar", "Hardly.", "No: 81%"),
        (600, (1, 1), "tar", "Yes: 2.00×", "Yes: 100%"),  # loose files lived on their queue
        (4000, (0.12, 0.25), "tar", "Yes: 2.00×", "No: 25%"),
        (390, (), "files", "No: do not convert.", "Probably."),
        (450, (), "tar", "Perhaps.", "Probably."),
        (50, (None, 1), "files", "No: do not convert.", "Probably."),  # its trial failed
    ],
)
def test_loose_files_that_meet_the_target_stay(target, utilisations, format, converting, feeding):
    both = pair("files", 500, 9000), pair("tar", 1000, 20_000)
    paced = [
        probe(rows, labels.PACED, labels.paced_at(target), 1, utilisation=share)
        for rows, share in zip(both, utilisations, strict=False)
        if share
    ]
    answer, words, _ = judged([*both[0], *both[1]], paced, target)
    assert answer["format"] == format
    assert words["Will converting help?"].startswith(converting)
    assert words["Will it feed my GPU?"].startswith(feeding)


def test_loose_files_that_must_be_written_are_a_conversion_like_any_other():
    written = {("local", "files", "default"): {"converted": True}}
    rows = [*pair("files", 500, 9000), *pair("tar", 1000, 9000)]
    assert judged(rows, [], 100, copies=written)[0]["format"] == "tar"
    words = judged(pair("files", 500, 9000), [], 100, copies=written)[1]
    assert "must be written from your source" in words["Will converting help?"]


def test_reading_alone_does_not_show_that_a_target_is_met():
    rates = {"files": 9000, "tar": 20_000}
    rows = [t for name, rate in rates.items() for t in trials(name, "torch", rate, workload="raw")]
    answer, words, _ = judged(rows, [], 100)
    assert answer["format"] == "tar" and words["Will it feed my GPU?"].startswith("Unknown.")


def test_one_consumers_handover_is_no_limit_for_many_ranks():
    rows = pair("tar", 30_000, 900_000, world_size=8)
    assert judged(rows, ceilings(rows, 33_000, 12_000))[0]["bottleneck"] == "decoding"


def test_a_trial_at_another_target_says_nothing_of_this_one():
    rows = pair("files", 500, 9000)
    earlier = probe(rows, labels.PACED, labels.paced_at(100), 1, utilisation=1)
    answer, words, _ = judged(rows, [earlier], 2000)
    assert answer["utilisation"] is None and words["Will it feed my GPU?"].startswith("No.")
    assert "at least 32.0 cores" in words["Will it feed my GPU?"]  # at 16 ms a sample


def test_the_cost_is_projected_and_pays_back_by_the_time_saved():
    copy = {"write_s": 7, "index_s": 1, "verify_s": 2, "disk_bytes": 1000}
    fast, slow = {"samples_per_s": 200}, {"samples_per_s": 100}
    assert cost(fast, copy, slow, SourceSize(10, 6000), None) == {
        "conversion_s": 100,
        "extra_disk_bytes": 10_000,
        "saved_s_per_epoch": 30,
        "payback_epoch": 4,
        "projected": True,
    }
    assert cost(fast, copy, slow, SourceSize(1, 600), 120)["payback_epoch"] == 10
    assert cost(fast, copy, slow, SourceSize(1, 600), 90)["payback_epoch"] is None
    assert not cost(fast, copy, None, SourceSize(1, 600), None)["projected"]
    words = judged([*pair("files", 500, 9000), *pair("tar", 1000, 9000)], [])[1]
    assert "Projected to the whole dataset" in words["Will converting help?"]
    assert "pays back in epoch 1." in words["Will converting help?"]


def test_a_large_gain_that_is_not_sure_is_neither_advice_nor_nothing():
    rows = pair("tar", 1000, 20_000)
    rates = {labels.UNCHANGED: (300, 800), labels.SHRUNK: (900, 2500)}
    tried = [probe(rows, labels.CHANGE, label, r) for label, own in rates.items() for r in own]
    answer = judged(rows, tried)[1]["What would make it faster?"]
    assert answer.startswith("Cannot tell. Storing images as JPEG at 256 px gave 3.09×")


@pytest.mark.parametrize(("tar", "answer"), [(1350, "Cannot tell."), (5000, "Yes: 5.00×")])
def test_a_spoiled_run_says_so_first_and_advises_only_on_a_lead_beyond_the_load(tar, answer):
    rows = [row | {"other_load": 0.5} for row in pair("files", 1000, 9000)] + pair("tar", tar, 9000)
    found, words, _ = judged(rows, [])
    assert words["Will converting help?"].startswith(answer)
    assert bool(found["cost"]) == (tar == 5000) and "spoiled this run" in words["first"]


@pytest.mark.parametrize(
    ("tar", "repeats", "answer"), [(1070, 2, "No."), (1070, 40, "Yes: 1.07×"), (1110, 2, "Yes")]
)
def test_a_small_lead_is_advice_only_if_its_whole_interval_is_worth_it(tar, repeats, answer):
    rows = [*pair("files", 1000, 9000), *pair("tar", tar, 9000)] * repeats
    assert judged(rows, [])[1]["Will converting help?"].startswith(answer)


def test_rounds_under_load_do_not_count_beside_enough_calm_ones():
    rows = pair("files", 1000, 9000)
    rows[1] |= {"other_load": 0.5, "samples_per_s": 400}
    found, words, _ = judged(rows, [])
    assert found["samples_per_s"] == pytest.approx(1000) and "spoiled" not in words["first"]


def test_a_reader_that_reads_each_byte_several_times_is_limited_by_waste():
    rows = [row | {"read_per_byte": 5.9} for row in pair("tar", 900, 20_000, 1000, cache="cold")]
    words = judged(rows, ceilings(rows, decoding=9000, megabytes=600), cache="cold")[1]
    assert words["What limits the rate?"] == (
        "Reading bytes that are not delivered. It reads 5.9 bytes for each that it delivers."
    )
