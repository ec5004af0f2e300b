"""The generated `loader.py` of every kind of cell delivers what `feedrate.Loader` does."""

import ast
import math
import re
import shutil
from dataclasses import replace
from functools import cache
from itertools import islice, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import feedrate
import generated
import making
import sharding
from contents import subject
from feedrate.adapters import LOADERS
from feedrate.bench.cells import Cell
from feedrate.bench.trials import COLUMNS
from feedrate.cli import main
from feedrate.dataset.convert import Conversion
from feedrate.dataset.manifest import Manifest
from feedrate.formats.variants import Options
from feedrate.pipeline import export_loader
from feedrate.pipeline.outdir import Outdir
from feedrate.report.summary import summarise, write_summary
from generated import code_of, one_pass, run

STANDALONE = ["torch", "dali"]
HOSTILE = 'a """ \'b\' {c} {{ d }} \\n #1 :2: é\nraise SystemExit'
COUNT = 17  # in batches of 4, one of two ranks would be a step short


def colour(number):
    return 15 * number, 240 - 15 * number


def ramp(number):
    """Red and green tell the sample from any crop. Blue rises to the right, and shows a flip."""
    pixels = np.empty((36, 48, 3), np.uint8)
    pixels[..., :2], pixels[..., 2] = colour(number), np.linspace(0, 255, 48)
    return making.encoded(Image.fromarray(pixels), quality=98, subsampling=0)


def turned(orientation, size=(48, 36), kind="JPEG"):
    (exif := Image.Exif())[0x0112] = orientation
    return making.encoded(making.picture(orientation, size), kind, exif=exif)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Gives the folder of a format."""
    root = tmp_path_factory.mktemp("pictures") / HOSTILE
    files = {f"train/c{n // 6}/{n} #?%41é.jpg": ramp(n) for n in range(COUNT)}
    files["train/c0/0 #?%41é.jpg"] = ramp(0).ljust(4000, b"\0") + making.MAGIC
    files |= {f"val/c{n % 3}/{n}.jpg": turned(n) for n in range(1, 9)}
    deep = Image.fromarray(np.asarray(making.picture(0).convert("L")).astype(np.uint16) * 257)
    files |= {
        "val/c0/deep.png": making.encoded(deep, "PNG"),
        "val/c1/big.jpg": turned(6, (700, 520)),
    }
    making.write_files(root / "source", files)
    table, _ = making.scan(root / "source", root)

    @cache
    def converted(format, storage=None, **options):
        out = root / "-".join(options.values())
        return making.convert(table, format, out, 7000, options=Options(**options), storage=storage)

    return converted


@pytest.fixture
def file(tmp_path):
    return tmp_path / "loader.py"


def tuned(one, **settings):
    """Workers are slow to start, so a test has none unless it asks for them."""
    return replace(one, settings=({"workers": 0} if one.loader == "torch" else {}) | settings)


def order(*passes):
    return [int(index) for batches in passes for batch in batches for index in batch["index"]]


def samples(*passes):
    return {
        int(index): {name: values[place] for name, values in batch.items()}
        for batches in passes
        for batch in batches
        for place, index in enumerate(batch["index"])
    }


def reference(one, split=None, workload=None):
    view = {name: own for name, own in vars(one.view).items() if name != "eval_transform"}
    if Manifest.load(one.folder).schema.content == "detection" and one.loader != "feedrate":
        fields = Manifest.load(one.folder).schema.fields
        view = view | {
            "modalities": [f.name for f in fields if f.name not in ("crowd", "annotations")]
        }
    workload = workload or one.function or one.workload
    return one_pass(feedrate.Loader(one.folder, one.batch_size, workload, split, False, **view))


def assert_alike(found, wanted, name, exactly):
    assert type(found) is type(wanted), name
    if isinstance(wanted, list):
        assert len(found) == len(wanted), name
        for pair in zip(found, wanted, strict=True):
            assert_alike(*pair, name, exactly)
    elif isinstance(wanted, np.ndarray):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), name
        if wanted.shape[-2:] == (224, 224) or name == "audio":  # libraries resample differently
            difference = np.abs(found.astype("f4") - wanted).mean()
            assert difference <= (0.01 if name == "audio" else 0.5 if exactly else 2), name
        elif name in ("boxes", "picture_box"):
            # torchvision rounds an odd padding down for the picture, and to even for its boxes.
            assert np.allclose(found, wanted, atol=1.001), name
        else:
            assert np.array_equal(found, wanted), name
    else:
        assert found == wanted, name


def assert_same_samples(one, passes, wanted):
    found = samples(*passes)
    assert sorted(order(*passes)) == order(wanted)
    assert {k: type(v) for k, v in passes[0][0].items()} == {
        k: type(v) for k, v in wanted[0].items()
    }
    for index, sample in samples(wanted).items():
        for name, value in sample.items():
            assert_alike(found[index][name], value, name, exactly=one.loader != "dali")


def assert_dealt(epochs, indices, batch_size):
    """Each sample once an epoch, in equal steps, and in a new order."""
    for ranks in epochs:
        assert len({*map(len, ranks)}) == 1
        assert all(0 < len(batch["index"]) <= batch_size for own in ranks for batch in own)
        assert sorted(order(*ranks)) == indices
    assert len({tuple(order(*ranks)) for ranks in epochs} - {tuple(indices)}) == len(epochs)


def assert_trains_on_pictures(one, file):
    epochs, validated = run(one, file, generated.trained_and_validated)
    assert_dealt(epochs, [*range(COUNT)], one.batch_size)
    dataset, rising, shown = feedrate.open(one.folder), set(), set()
    for batch in (batch for ranks in epochs for own in ranks for batch in own):
        assert batch["image"].shape[1:] == (3, 224, 224) and batch["image"].dtype == np.uint8
        assert batch["label"].dtype == batch["index"].dtype == np.int64
        for index, label, image in zip(batch["index"], batch["label"], batch["image"], strict=True):
            number = int(re.search(r"/(\d+) ", dataset[index]["name"])[1])
            assert label == number // 6
            assert np.abs(image[:2, ::8, ::8].mean(axis=(1, 2)) - colour(number)).max() < 4
            rising.add(image[2, 0, 0] < image[2, 0, -1])
            shown.add((image[2, 0, 0], image[2, 0, -1]))
    assert len(rising) == 2 and len(shown) > COUNT
    assert_same_samples(one, [validated], reference(one, "val", "eval"))


def assert_delivers(one, file, world_size=2):
    wanted = reference(one)
    (passes,) = run(one, file, generated.epochs, None, world_size, 1)
    assert len({*map(len, passes)}) == 1
    assert_same_samples(one, passes, wanted)


@pytest.mark.parametrize("loader", LOADERS)
def test_every_cell_trains_on_each_picture_once_over_two_ranks(pictures, format, loader, file):
    assert_trains_on_pictures(subject(pictures(format), loader, "train", 4), file)


@pytest.mark.parametrize(
    ("format", "options", "settings"),
    [
        ("tar", {}, {"library": "webdataset", "workers": 3, "scaled_decoding": False}),
        ("tar", {"compression": "gzip"}, {}),
        ("tfrecord", {"compression": "gzip"}, {}),
        ("zarr", {"store": "zip", "compression": "zstd"}, {"workers": 2}),
    ],
)
def test_other_settings_and_variants_do_too(pictures, format, options, settings, file):
    one = subject(pictures(format, **options), "torch", "train", 4)
    assert_trains_on_pictures(tuned(one, **settings), file)


@pytest.mark.parametrize(
    ("content", "loader", "workload"), [("mixed", "torch", "eval"), ("sparse", "dali", "raw")]
)
def test_every_format_gives_every_kind_of_field(stored, format, content, loader, workload, file):
    assert_delivers(tuned(subject(stored(content, format), loader, workload)), file)


@pytest.mark.parametrize("loader", STANDALONE)
@pytest.mark.parametrize(
    ("content", "format", "workload"),
    [
        ("arrays", "memmap", "train"),
        ("arrays", "memmap", "raw"),
        ("arrays", "tar", "train"),
        ("mixed", "recordio", "eval"),
        ("sparse", "zarr", "raw"),
        ("audio", "files", "eval"),
        ("coco", "files", "eval"),
        ("coco", "tfrecord", "eval"),
        ("clips", "files", "raw"),
        ("clips", "tar", "eval"),
        ("clips", "zarr", "raw"),
        ("few images", "tar", "eval"),
        ("few sounds", "zarr", "eval"),
    ],
)
def test_every_content_arrives_as_from_our_loader(stored, content, format, workload, loader, file):
    assert_delivers(tuned(subject(stored(content, format), loader, workload)), file)


@pytest.mark.parametrize("loader", STANDALONE)
def test_boxes_follow_the_random_crop(stored, loader, file):
    from examples.coco import COLOURS

    one, seen = subject(stored("coco", "files"), loader, "train"), 0
    for sample in samples(*run(one, file, generated.epochs, None, 1, 1)[0]).values():
        for (left, top, right, bottom), kind in zip(
            sample["boxes"], sample["classes"], strict=True
        ):
            if min(right - left, bottom - top) > 24:
                inside = sample["image"][
                    :, int(top) + 8 : int(bottom) - 8, int(left) + 8 : int(right) - 8
                ]
                assert np.abs(inside.mean(axis=(1, 2)) - COLOURS[kind]).max() < 12
                seen += 1
    assert seen > 30


@pytest.mark.parametrize("loader", STANDALONE)
def test_a_clip_flips_as_one_and_its_flow_changes_sign(stored, loader, file):
    one, flips = subject(stored("clips", "recordio"), loader, "train", seq_len=3), set()
    wanted, epochs = samples(reference(one, workload="eval")), run(one, file, generated.epochs)
    assert_dealt(epochs, [*wanted], one.batch_size)
    for index, clip in samples(*epochs[0]).items():
        plain = wanted[index]
        signs = np.sign(clip["flow_lcam_front"] / plain["flow_lcam_front"])[:, 0, 0, 0].astype(int)
        flips.add((*signs,))
        upright = {
            name: v[..., :: signs[1], :: signs[0]] for name, v in clip.items() if v.ndim == 4
        }
        assert np.array_equal(upright["depth_lcam_front"], plain["depth_lcam_front"])
        colours = [own["image_lcam_front"].ravel() for own in (upright, plain)]
        assert not np.array_equal(*colours) and np.corrcoef(*colours)[0, 1] > 0.7
    assert len(flips) == 4


@pytest.mark.parametrize("loader", STANDALONE)
def test_a_sound_is_cut_at_a_new_place_in_each_epoch(stored, loader, file):
    one = subject(stored("audio", "tar"), loader, "train", sample_rate=8000, seconds=0.1)
    first, second = (samples(*ranks) for ranks in run(one, file, generated.epochs, None, 1))
    assert sum(np.array_equal(first[n]["audio"], second[n]["audio"]) for n in first) < 3
    for sample in first.values():
        pitch = 10 * np.abs(np.fft.rfft(sample["audio"])).argmax()
        assert pitch == (880, 220, 440)[sample["label"]]


def test_the_users_function_is_the_work(stored, file, tmp_path):
    body = "return {'sum': s['cube'].sum(), 'label': s.get('label', 9) + 1, 'name': s['name']}"
    making.write_files(tmp_path, {f"{HOSTILE[:30]}/work.py": f"def f(s):\n    {body}\n".encode()})
    function = f"{tmp_path / HOSTILE[:30]}/work.py:f"
    assert_delivers(subject(stored("mixed", "tar"), "torch", "train", function=function), file)


@pytest.mark.parametrize("loader", LOADERS)
def test_other_splits_get_eval_function_or_an_error_that_asks_for_it(pictures, loader, tmp_path):
    (tmp_path / "work.py").write_text("def f(s):\n    return 1.0\ndef g(s):\n    return 2.0\n")
    one = tuned(subject(pictures("tar"), loader, "train", 6))

    def first(split, **functions):
        named = {key: f"{tmp_path}/work.py:{name}" for key, name in functions.items()}
        exec(code_of(one, named), names := {"__name__": "loader"})
        return next(iter(names["make_loader"](split)))["image"][0]

    assert first(None, eval_function="g").shape == (3, 224, 224)
    if loader == "dali":
        with pytest.raises(ValueError, match="DALI cannot run your eval_function"):
            first("val", eval_function="g")
        return
    assert [first(split, function="f", eval_function="g") for split in (None, "val")] == [1, 2]
    assert first("val", eval_function="g") == 2
    with pytest.raises(ValueError, match="eval_function=module:function"):
        first("val", function="f")


@pytest.mark.parametrize("loader", LOADERS)
def test_it_follows_its_rank_and_counts_its_epochs(pictures, loader, monkeypatch):
    exec(code_of(tuned(subject(pictures("files"), loader, "raw", 2))), names := {})
    for name, value in (("PROCID", "0"), ("STEP_NUM_TASKS", "8"), ("PTY_PORT", "4567")):
        monkeypatch.setenv(f"SLURM_{name}", value)
    early = names["make_loader"]()
    assert len(order(early)) == COUNT
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    early.sampler.set_epoch(0)
    assert order(early) == order(names["make_loader"](None, 1, 2))
    for steps in (3, len(early)):
        assert len({(*order(islice(early, steps)),) for _ in range(3)}) == 3


@pytest.mark.parametrize("loader", LOADERS)
def test_batches_go_to_the_gpu_that_the_program_chose(pictures, loader, monkeypatch):
    """With a stand-in for torch's list of GPUs."""
    one = subject(pictures("tar"), loader, "train")
    exec(code_of(one, device="cuda"), names := {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for local_rank, current, wanted in (("0", 3, 3), ("2", 0, 2)):
        monkeypatch.setenv("SLURM_LOCALID", local_rank)
        monkeypatch.setattr(torch.cuda, "current_device", lambda current=current: current)
        assert names["find_gpu"]() == torch.device("cuda", wanted)


def features(number):
    lists = {"v": [number / 2, 1.0], "ids": [-number] * (number + 1), "words": [b"w", b"x"]}
    return {"image": making.jpeg(number), "label": number} | lists


def members(number):
    key = f"{'long/' * 30}{number}:7:"
    return [(f"{key}.JPG", making.jpeg(number)), (f"{key}.cls", b"%d" % number)]


SHARDS = {
    "tar": lambda own: sharding.tar_bytes([member for n in own for member in members(n)]),
    "tfrecord": lambda own: sharding.tfrecord_bytes(map(features, own)),
    "recordio": lambda own: sharding.rec_bytes([([n, 0.5], making.jpeg(n)) for n in own]),
}


@pytest.mark.parametrize("loader", STANDALONE)
@pytest.mark.parametrize("kind", SHARDS)
def test_the_users_own_shards_are_read_where_they_stand(kind, loader, source, out, file):
    names = (f"{name}.{kind.replace('recordio', 'rec')}" for name in "ab")
    making.write_files(
        source, dict(zip(names, map(SHARDS[kind], (range(4), range(4, 11))), strict=True))
    )
    assert_delivers(tuned(subject(sharding.standing(kind, source, out), loader, "eval", 4)), file)


@pytest.mark.parametrize(
    ("format", "loader", "settings"),
    [
        ("files", "torch", {}),
        ("recordio", "torch", {}),
        ("zarr", "torch", {"workers": 1}),
        ("tiledb", "torch", {}),
        ("tar", "torch", {"library": "wids"}),
        ("tfrecord", "dali", {"reader": "native"}),
    ],
)
def test_a_copy_on_s3_is_read_there(pictures, prefix, format, loader, settings, file):
    one = subject(pictures(format, prefix), loader, "eval", 4)
    assert_delivers(tuned(one, **settings), file, world_size=1)


@pytest.mark.parametrize(
    ("format", "loader"), [("tfrecord", "torch"), ("tar", "dali"), ("zarr", "dali")]
)
def test_ranks_stay_in_step_after_a_peek_and_a_restart(pictures, format, loader, file):
    one = subject(pictures(format), loader, "raw", 4)
    ranks, alone = run(
        tuned(one, workers=2) if loader == "torch" else one, file, generated.interrupted
    )
    assert_dealt([ranks], [*range(COUNT)], 4)
    assert_dealt([[batches] for batches in alone], [*range(COUNT)], 4)


def test_steps_are_equal_for_any_ranks_workers_and_batch_size(pictures):
    """In one process, with the workers' parts taken one after the other."""
    exec(code_of(tuned(subject(pictures("tfrecord"), "torch", "raw"))), names := {})
    loader = names["make_loader"]()
    reader = loader.spec.reader(loader.dataset)
    for world_size, workers, size in product((1, 2, 3, 5, COUNT), (1, 2, 3, 16), (2, 3, 4, 8)):
        shares = [
            names["Share"](COUNT, size, rank, world_size, "even") for rank in range(world_size)
        ]
        parts = [
            [names["Assignment"](own, 0, 0, n, workers) for n in range(workers)] for own in shares
        ]
        ranks = [[{"index": i} for part in own for i, _ in reader.batches(part)] for own in parts]
        assert len({*map(len, ranks)}) == 1 and sorted(order(*ranks)) == [*range(COUNT)]


def test_the_rank_comes_from_the_environment(pictures, file, monkeypatch):
    file.write_text(code_of(subject(pictures("files"), "torch", "raw", 4)))
    exec(compile(file.read_text(), file, "exec"), names := {"__name__": "loader"})
    make_loader, wanted = names["make_loader"], order(names["make_loader"](None, 2, 3))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert order(make_loader()) == wanted and len(wanted) == 5
    with pytest.raises(ValueError, match="world_size=2 needs a rank"):
        make_loader(world_size=2)
    with pytest.raises(ValueError, match="no split is named 'test'"):
        make_loader("test")


def test_a_shard_that_is_cut_short_is_an_error_and_no_shorter_epoch(source, out):
    making.class_folders(source, 12)
    table, _ = making.scan(source, out)
    for format, ending in (("tar", "tar"), ("tfrecord", "tfrecord"), ("recordio", "rec")):
        one = subject(making.convert(table, format, out, 10**6), "torch", "raw")
        code = code_of(tuned(one, library="webdataset") if format == "tar" else one)
        (shard,) = one.folder.glob(f"*.{ending}")
        ends = np.load(one.folder / "_feedrate/spans-image.npy")["offset"]
        shard.write_bytes(shard.read_bytes()[: ends[5] - 512 * (format == "tar")])
        exec(code, names := {"__name__": "loader"})
        with pytest.raises((EOFError, ValueError)):
            [*names["make_loader"]()]


def test_a_cell_of_single_requests_says_that_its_code_was_not_measured(pictures):
    code = code_of(subject(pictures("zarr"), "torch", "raw", 1, access="single"))
    assert "not the code that was measured" in code.partition("import")[0]


def test_the_example_in_the_manual_trains_until_the_loss_falls(pictures, file):
    manual = (making.ROOT / "docs/training.md").read_text()
    (example,) = re.findall(r"```python\n(# train\.py.*?)```", manual, re.DOTALL)
    one = subject(pictures("tar"), "torch", "train", 6)
    losses = [*map(float, re.findall(r"loss (\S+)", run(one, file, generated.printed, example)))]
    assert len(losses) > 2 and losses[-1] < min(losses[0], math.log(3)) / 2  # under mere guessing


def test_the_command_gives_any_cell_when_the_data_is_gone(out, capsys):
    table, outdir = making.table_of(out, [b"a", b"b"]), Outdir(out / "results")
    folder = out / HOSTILE
    conversion = Conversion.prepare(table, "zarr", folder, outdir.conversions / "local.zarr")
    conversion.write_part()
    conversion.write_indices()
    copies = {("local", "zarr", "default"): conversion.finish() | {"folder": str(folder)}}
    shutil.rmtree(folder)
    cell = {"storage": "local", "format": "zarr", "workload": "raw", "batch_size": 7, "tuned": True}
    rates = {"feedrate": 3.0, "dali": 2.0, "torch": 1.0}
    trials = [
        dict.fromkeys(COLUMNS, 1)
        | Cell(loader=loader, **cell).columns()
        | {"stage": "round", "status": "ok", "reason": "", "samples_per_s": rate}
        | {"settings": {"prefetch": 5}}
        for loader, rate in rates.items()
    ]
    write_summary(outdir.path / "summary.csv", summary := summarise(trials, {}))
    settings = {"seed": 9, "train_function": None, "eval_function": None}
    job = SimpleNamespace(outdir=outdir, view={}, **settings)
    recommended = export_loader.recommended(job, summary, summary[1], copies)

    def printed(*words):
        assert main(["loader", str(outdir.path), *words]) == 0
        return capsys.readouterr().out

    assert printed() == recommended == printed("zarr+dali") and "import feedrate" not in recommended
    assert {'SETTINGS = {"prefetch": 5}', "BATCH_SIZE = 7", "SEED = 9"} <= {
        *printed("torch").splitlines()
    }
    ours = ast.parse(printed(summary[0]["cell"]))
    assert {str(folder), 5, 7, 9} <= {
        n.value for n in ast.walk(ours) if isinstance(n, ast.Constant)
    }
    assert main(["loader", str(outdir.path), "tar"]) == main(["loader", str(out)]) == 1
