"""What every plugin must do, against its real library. Those that are not installed are skipped."""

import shutil
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pytest
from PIL import Image

import conforming
import contents
import making
from conforming import EXAMPLE, check, converted, formats_of, run, subject
from feedrate.bench import plugin_hosts
from feedrate.bench.cells import COLD, Cell
from feedrate.bench.check import shuffling
from feedrate.bench.check.expected import check_ranks
from feedrate.bench.timing.trial import cache_doubts, run_trial
from feedrate.bench.trial_config import search_space
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.verify import verify
from feedrate.export import ExportedCell, loader_code
from feedrate.plugins import environments, registry
from feedrate.records.fields import Field, Schema
from feedrate.records.windows import ReadOptions
from feedrate.sources.reading import Incoming
from running import command

pytestmark = pytest.mark.slow

# All that a plugin may refuse. It must deliver every other case.
_SEVERAL_FILES = {
    f"files: {content}, {workload}"
    for content, workload in product(("mixed", "sparse", "few sounds"), ("raw", "train"))
}
REFUSED = {
    "ffcv": {"ffcv: odd images, raw", "ffcv: few sounds, train"},
    "litdata": {"litdata: ranks"},
    "spdl": {"tar: ranks", *_SEVERAL_FILES},
    "tfdata": {"tfrecord: ranks", "tfrecord: few sounds, train", *_SEVERAL_FILES},
    # The manual's example takes no floats.
    "sqlite": {"sqlite: mixed, raw", "sqlite: mixed, train", "sqlite: numbers, raw"},
}


@pytest.fixture(scope="module", params=dict.fromkeys([*registry.plugins(), EXAMPLE]))
def plugin(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if request.param not in registry.plugins():
            folder = tmp_path_factory.mktemp("package")
            conforming.install(folder, patch, EXAMPLE, conforming.example("python"))
        yield conforming.installed(request.param)
        plugin_hosts.close()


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


def assert_as_pinned(plugin, outcomes):
    """`outcomes` are those of the delivery check by case, or None where converting was refused."""
    refused = {case for case, o in outcomes.items() if not o or o.status == "unsupported"}
    assert refused == REFUSED.get(plugin.name, set()) & {*outcomes}
    for case in outcomes.keys() - refused:
        passed(outcomes[case])


def outcomes_of(plugin, content, table, format, out, workloads=("raw", "train")):
    folder = converted(table, format, out)  # which reads every value back
    return {
        f"{format}: {content}, {workload}": folder and check(subject(folder, plugin, workload))
        for workload in workloads
    }


def test_every_choice_delivers_every_sample_and_leaves_the_copy_as_it_was(plugin, photos):
    for format, workload in product(formats_of(plugin), ("raw", "train")):
        one, before = subject(photos(format), plugin, workload), making.snapshot(photos(format))
        offered = passed(run(search_space, one))
        others = [{name: own[-1]} for name, own in offered.choices.items() if len(own) > 1]
        others = [*others, offered.defaults] if format == formats_of(plugin)[0] else []
        for settings in [{}, *others]:
            passed(check(replace(one, settings=settings)))
        assert making.snapshot(photos(format)) == before
        assert verify(Manifest.load(photos(format))) == []


def test_evaluation_in_order_takes_the_centre(plugin, photos):
    for format in formats_of(plugin):
        passed(check(subject(photos(format), plugin, "eval", 200, access="sequential")))


def test_pictures_come_in_the_size_that_is_asked_for(plugin, photos):
    one = subject(photos(formats_of(plugin)[-1]), plugin, "train", view=ReadOptions(size=97))
    passed(check(one))


def test_ranks_share_an_epoch(plugin, photos):
    for format in formats_of(plugin):
        one = subject(photos(format), plugin, "raw", world_size=3)
        ranks = [check(replace(one, rank=rank)) for rank in range(3)]
        for outcome in ranks:
            assert_as_pinned(plugin, {f"{format}: ranks": outcome})
        if ranks[0].status == "ok":
            check_ranks(one, [*map(passed, ranks)])


def test_a_cold_trial_reads_from_the_device(plugin, photos):
    one = subject(photos(formats_of(plugin)[0]), plugin, "raw", cache=COLD)
    if cache_doubts(one)[COLD]:
        pytest.skip("the page cache cannot be emptied here")
    offered = passed(run(search_space, one))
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
    (ink := Image.new("LA", picture.size)).paste((0, 255), (20, 10, 70, 50))
    files = {
        "plain.jpg": making.encoded(picture),
        "grey.jpg": making.encoded(picture.convert("L")),
        "cmyk.jpg": making.encoded(picture.convert("CMYK")),
        "turned.jpg": making.encoded(picture, exif=turned),
        "progressive.jpg": making.encoded(picture, progressive=True),
        "png.jpg": making.encoded(picture.convert("RGBA"), "PNG"),
        "palette.png": making.encoded(picture.convert("P"), "PNG"),
        "deep.png": making.encoded(deep, "PNG"),
        "faint.png": making.encoded(Image.fromarray(np.asarray(deep) // 16), "PNG"),
        "ink.png": making.encoded(ink, "PNG"),
        "dot.png": making.encoded(picture.resize((1, 1)), "PNG"),
        "one.webp": making.encoded(picture, "WEBP"),
    }
    making.write_files(source, {f"class{len(name) % 2}/{name}": d for name, d in files.items()})
    table, _ = making.scan(source, out)
    assert_as_pinned(plugin, outcomes_of(plugin, "odd images", table, formats_of(plugin)[0], out))


@pytest.mark.parametrize("content", ["mixed", "sparse", "few sounds"])
def test_other_contents_are_delivered(plugin, content, out):
    table = contents.table_of(content, out)
    for format in formats_of(plugin):
        assert_as_pinned(plugin, outcomes_of(plugin, content, table, format, out))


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
def test_awkward_values_are_kept_exactly(plugin, edge, out):
    if plugin.kind != registry.FORMAT:
        pytest.skip("it writes nothing")
    columns = {Field("blob", "bytes"): [b"\0", b"", b"x\0\0"], **EDGES[edge]}
    records = [Incoming(f"r{n}", {f.name: own[n] for f, own in columns.items()}) for n in range(3)]
    table = making.spool(records, Schema((*columns,)), out / "staging", out / "table")
    assert_as_pinned(plugin, outcomes_of(plugin, edge, table, plugin.name, out, ["raw"]))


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


def test_the_exported_file_reads_each_split_of_a_moved_copy(plugin, photos, tmp_path):
    format = formats_of(plugin)[-1]
    folder = shutil.copytree(photos(format), tmp_path / "moved")
    loader = "torch" if plugin.kind == registry.FORMAT else plugin.name
    cell = Cell(
        storage="s", format=format, loader=loader, workload="train", batch_size=8, tuned=True
    )
    settings = passed(run(search_space, subject(folder, plugin, "train"))).first_guess
    row = cell.columns() | {"settings": settings, "stage_s": None, "reason": ""}
    (tmp_path / "loader.py").write_text(
        loader_code(ExportedCell(row, Manifest.load(folder), 0, {}))
    )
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
