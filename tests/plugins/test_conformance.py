"""What every plugin must do, against its real library. Those that are not installed are skipped."""

import shutil
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from PIL import Image

import contents
import making
from feedrate.bench import entry, shuffling
from feedrate.bench.cells import COLD, Cell
from feedrate.bench.subject import offer
from feedrate.bench.trial import run_trial
from feedrate.formats.manifest import Manifest
from feedrate.formats.verify import verify
from feedrate.plugins import environments, registry
from feedrate.records.fields import Field, Schema
from feedrate.report.loader_code import Recipe, loader_code
from feedrate.sources.reading import Incoming
from plugins import conforming
from plugins.conforming import EXAMPLE, check, converted, formats_of, run, subject
from running import command


@pytest.fixture(scope="module", params=dict.fromkeys([*registry.plugins(), EXAMPLE]))
def plugin(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param not in registry.plugins():
            folder = tmp_path_factory.mktemp("package")
            conforming.install(folder, patch, EXAMPLE, conforming.example("python"))
        yield conforming.installed(request.param)
        conforming.hosts.close()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Gives a format's copy of 103 JPEGs that are sorted by class, and of 9 in another split."""
    root = tmp_path_factory.mktemp('it\'s [a] "é" #1')
    making.class_folders(root / "source/train", 103)
    others = {f"class{n % 3}/{n}.jpg": making.jpeg(200 + n) for n in range(9)}
    making.write_files(root / "source/val", others)
    table, _ = making.scan(root / "source", root)
    return cache(lambda format: making.convert(table, format, root, table.bytes // 11))


def passed(outcome):
    assert outcome.status == "ok", outcome.reason
    return outcome.value


def passed_or_refused(outcome):
    assert outcome.status in ("ok", "unsupported"), outcome.reason


def test_every_choice_delivers_every_sample_and_leaves_the_copy_as_it_was(plugin, photos):
    for format, workload in product(formats_of(plugin), ("raw", "train")):
        one, before = subject(photos(format), plugin, workload), making.snapshot(photos(format))
        offered = passed(run(offer, one))
        others = [{name: own[-1]} for name, own in offered.choices.items() if len(own) > 1]
        others = [*others, offered.defaults] if format == formats_of(plugin)[0] else []
        for settings in [{}, *others]:
            passed(check(replace(one, settings=settings)))
        assert making.snapshot(photos(format)) == before
        assert verify(Manifest.load(photos(format))) == []


def test_evaluation_in_order_takes_the_centre(plugin, photos):
    for format in formats_of(plugin):
        passed(check(subject(photos(format), plugin, "eval", 200, access="sequential")))


def test_ranks_share_an_epoch_or_are_refused(plugin, photos):
    for format in formats_of(plugin):
        one = subject(photos(format), plugin, "raw", world_size=3)
        ranks = [check(replace(one, rank=rank)) for rank in range(3)]
        if {outcome.status for outcome in ranks} != {"unsupported"}:
            entry.census(one, [*map(passed, ranks)])


def test_a_cold_trial_reads_from_the_device(plugin, photos):
    one = subject(photos(formats_of(plugin)[0]), plugin, "raw", cache=COLD)
    if entry.doubts(one)[COLD]:
        pytest.skip("the page cache cannot be emptied here")
    offered = passed(run(offer, one))
    values = passed(
        run(run_trial, replace(one, settings=offered.effective(offered.first_guess)), 0)
    )
    assert (values["samples"], values["doubt"]) == (103, "")


def test_the_first_shards_of_a_large_split_are_well_shuffled(plugin, out):
    shapes = Schema((Field("image", "array", dtype="uint8", shape=(4, 5)), Field("label", "int")))
    images = np.random.default_rng(0).integers(0, 256, (6000, 4, 5), np.uint8)
    records = (Incoming(f"r{n}", {"image": i, "label": n % 10}) for n, i in enumerate(images))
    table = making.spool(records, shapes, out / "staging", out / "table")
    for format in formats_of(plugin):
        one = subject(making.convert(table, format, out), plugin, "train", 32, cores=1)
        assert 4096 <= len(one.task().samples) < 6000
        assert shuffling.admitted(passed(check(one))["shuffle_quality"])


def test_odd_images_look_as_pillow_sees_them(plugin, source, out):
    picture, turned = making.picture(0, (97, 61)), Image.Exif()
    turned[0x0112] = 6
    deep = Image.fromarray(np.asarray(picture.convert("L")).astype(np.uint16) * 257)
    files = {
        "plain.jpg": making.encoded(picture),
        "grey.jpg": making.encoded(picture.convert("L")),
        "cmyk.jpg": making.encoded(picture.convert("CMYK")),
        "turned.jpg": making.encoded(picture, exif=turned),
        "progressive.jpg": making.encoded(picture, progressive=True),
        "png.jpg": making.encoded(picture.convert("RGBA"), "PNG"),
        "palette.png": making.encoded(picture.convert("P"), "PNG"),
        "deep.png": making.encoded(deep, "PNG"),
        "dot.png": making.encoded(picture.resize((1, 1)), "PNG"),
        "one.webp": making.encoded(picture, "WEBP"),
    }
    making.write_files(source, {f"class{len(name) % 2}/{name}": d for name, d in files.items()})
    table, _ = making.scan(source, out)
    folder = making.convert(table, formats_of(plugin)[0], out)
    passed_or_refused(check(subject(folder, plugin, "train")))
    passed_or_refused(check(subject(folder, plugin, "raw")))


@pytest.mark.parametrize("content", ["mixed", "sparse", "few sounds"])
def test_other_contents_are_delivered_or_refused(plugin, content, out):
    table = contents.table_of(content, out)
    for format in formats_of(plugin):
        for workload in ("raw", "train") if (folder := converted(table, format, out)) else ():
            passed_or_refused(check(subject(folder, plugin, workload)))


EDGES = {
    "numbers": {
        Field("label", "int"): [-(2**63), 2**63 - 1, 0],
        Field("Real", "float"): [float("nan"), -0.0, 5e-324],
    },
    "text and arrays": {
        Field("a/b.c", "text"): ["", "a\0b\0", "深さ\n"],
        Field("flag", "array", dtype="?", shape=()): [np.array(n > 0) for n in range(3)],
        Field("half", "array", dtype="<f2", shape=(1, 2)): [np.full((1, 2), np.nan, "<f2")] * 3,
    },
}


@pytest.mark.parametrize("edge", EDGES)
def test_awkward_values_are_kept_exactly_or_refused(plugin, edge, out):
    if plugin.kind != registry.FORMAT:
        pytest.skip("it writes nothing")
    columns = {Field("blob", "bytes"): [b"\0", b"", b"x\0\0"], **EDGES[edge]}
    records = [Incoming(f"r{n}", {f.name: own[n] for f, own in columns.items()}) for n in range(3)]
    table = making.spool(records, Schema((*columns,)), out / "staging", out / "table")
    if folder := converted(table, plugin.name, out):  # which reads every value back
        passed_or_refused(check(subject(folder, plugin, "raw")))


def test_on_s3_two_datasets_with_the_same_names_each_give_their_own(plugin, prefix, tmp_path):
    for number in range(2 if plugin.reads_s3 else 1):
        out = tmp_path / str(number)
        table = making.table_of(out, [making.jpeg(40 * number + n) for n in range(30)], [1] * 30)
        for format in formats_of(plugin):
            if folder := converted(table, format, out, storage=prefix / str(number)):
                outcome = check(subject(folder, plugin, "train"))
            if plugin.reads_s3:
                assert passed(outcome)["first_epoch_bytes"] >= table.bytes / 2
            else:
                assert not folder or outcome.status == "unsupported"


def test_the_code_to_take_home_reads_each_split_of_a_moved_copy(plugin, photos, tmp_path):
    format = formats_of(plugin)[-1]
    folder = shutil.copytree(photos(format), tmp_path / "moved")
    loader = "torch" if plugin.kind == registry.FORMAT else plugin.name
    cell = Cell(
        storage="s", format=format, loader=loader, workload="train", batch_size=8, tuned=True
    )
    settings = passed(run(offer, subject(folder, plugin, "train"))).first_guess
    row = cell.columns() | {"settings": settings, "stage_s": None, "reason": ""}
    (tmp_path / "loader.py").write_text(loader_code(Recipe(row, Manifest.load(folder), 0, {})))
    program = """
import loader
for split, count in ((None, 103), ("val", 9)):
    batches = [*(made := loader.make_loader(split))]
    assert len(batches) == len(made)
    assert sorted(n for batch in batches for n in batch["index"].tolist()) == [*range(count)]
    assert tuple(batches[0]["image"].shape)[1:] == (3, 224, 224)
"""
    python = environments.command(plugin, "")[:-3]
    command(*python, "-c", program, cwd=tmp_path, env=environments.variables(), check=True)
