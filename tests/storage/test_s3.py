"""Datasets and sources on a real S3 server, behind a proxy that counts and fails requests."""

import os
from itertools import islice

import pytest
from torch.utils.data import DataLoader

import feedrate
import making
from feedrate import cli
from feedrate.adapters import LOADERS
from feedrate.bench import entry
from feedrate.bench.cells import Cell
from feedrate.bench.isolation import isolated
from feedrate.bench.plan import BenchOptions
from feedrate.bench.runner import Runner
from feedrate.bench.trial_config import TrialConfig, search_space
from feedrate.bench.trials import TrialLog
from feedrate.dataset.convert import Conversion, write_together
from feedrate.dataset.manifest import Manifest
from feedrate.durable import measure, store, storing
from feedrate.errors import StorageError, Unsupported, describe
from feedrate.formats.variants import Options
from feedrate.sequences import in_order
from feedrate.storage import S3Path, names_under
from making import FORMATS, MAGIC, contents, convert, table_of

PAYLOADS = [b"", MAGIC * 2, *(bytes([n]) * (900 + n) for n in range(101))]
EXPECTED = {f"r{n}": (data, n % 7) for n, data in enumerate(PAYLOADS)}
VARIANTS = [
    ("tar", Options("gzip")),
    ("tfrecord", Options("gzip")),
    ("zarr", Options("zstd", store="sharded")),
    ("tiledb", Options("lz4")),
]


@pytest.fixture
def table(out):
    return table_of(out, PAYLOADS, [n % 7 for n in range(103)])


def upload(prefix, files):
    [*in_order(lambda item: store(prefix, *item), files.items(), 16)]


def delivered(loader):
    return sorted(
        (bytes(data), int(n))
        for b in loader
        for data, n in zip(b["image"], b["label"], strict=True)
    )


def order(batches):
    return [index for batch in batches for index in batch["index"].tolist()]


@pytest.mark.parametrize(("format", "options"), [*((f, Options()) for f in FORMATS), *VARIANTS])
def test_nothing_is_lost_while_a_tenth_of_the_requests_fail(
    table, out, prefix, proxy, format, options
):
    proxy.fail = 0.1
    folder = convert(table, format, out, 30_000, options=options, storage=prefix)
    for buffer in (None, 32, 0):
        loader = feedrate.Loader(str(folder), 16, "raw", shuffle_buffer=buffer)
        assert delivered(loader) == sorted(EXPECTED.values())
    assert proxy.failed > 3

    proxy.fail = 0
    assert contents(str(folder)) == EXPECTED
    if format != "tiledb":  # whose file names are random
        local = convert(table, format, out / "local", 30_000, options=options)
        assert {n: (folder / n).read_bytes() for n in names_under(folder)} == making.snapshot(local)


@pytest.mark.parametrize("loader", LOADERS)
def test_every_pair_passes_the_check_and_its_requests_are_counted(
    out, prefix, proxy, format, loader
):
    if loader == "dali":
        pytest.importorskip("nvidia.dali")
    table = table_of(out, [bytes([n]) * 1000 for n in range(40)], [*range(40)])
    folder = convert(table, format, out, 11_000, storage=prefix)
    choices = isolated(search_space, TrialConfig(folder, loader, "raw", 40, 0, 2), timeout=60).value
    for settings in (choices.first_guess, choices.defaults):
        subject = TrialConfig(folder, loader, "raw", 40, 0, 2, choices.effective(settings))
        before, outcome = proxy.requests, isolated(entry.check, subject, timeout=60)
        assert outcome.status == "ok", outcome.reason
        found = outcome.value
        assert found["first_epoch_bytes"] >= 40_000 and found["first_epoch_requests"] >= 4
        counted = found["first_epoch_requests"] + found["later_epoch_requests"]
        assert counted < proxy.requests - before
        if settings.get("reader") != "native" and format not in ("zarr", "tiledb"):
            assert found["first_epoch_bytes"] < 1.5 * found["later_epoch_bytes"]
        if loader == "feedrate" and format in ("files", "tar"):
            each = 40 if format == "files" else 4
            assert each <= found["later_epoch_requests"] <= each + 1


def test_a_source_on_s3_is_read_once_for_all_formats(table, out, prefix, proxy):
    upload(prefix, {"staged": table.staging.read_bytes()})
    table.root, table.staging = prefix, prefix / "staged"
    conversions = [Conversion.prepare(table, f, out / f, out / "work" / f, 30_000) for f in FORMATS]
    before = proxy.requests
    write_together(conversions)
    assert 100 <= proxy.requests - before <= len(PAYLOADS)
    for conversion in conversions:
        conversion.write_indices()
        conversion.finish()
        assert contents(conversion.plan.folder) == EXPECTED


def test_a_library_that_caches_asks_for_nothing_in_a_later_epoch(table, out, prefix):
    folder = convert(table, "tar", out, 30_000, storage=prefix)
    subject = TrialConfig(folder, "torch", "raw", 16, 0, 2, {"library": "wids", "workers": 2})
    found = isolated(entry.check, subject, timeout=60).value
    shards = [file.size for file in Manifest.load(folder).files if file.name.endswith(".tar")]
    assert found["first_epoch_bytes"] >= sum(shards) and found["later_epoch_requests"] == 0


def test_a_large_object_is_whole_or_absent_and_a_stream_survives_drops(prefix, proxy):
    data, proxy.fail = os.urandom(1 << 20), 0.3
    with storing(prefix, "large") as sink:
        for _ in range(40):
            sink.write(data)
    assert [measure(prefix, "large") for _ in range(6)] == [sink.stored] * 6
    with pytest.raises(KeyboardInterrupt), storing(prefix, "half") as sink:
        sink.write(data * 20)
        raise KeyboardInterrupt
    assert [*names_under(prefix)] == ["large"] and proxy.failed > 3


def test_a_source_of_over_a_thousand_keys_gives_the_table_that_its_folder_gives(
    source, out, prefix, proxy
):
    picture = making.jpeg(0)
    names = [f"{s}/c{n % 3}/{n}.jpg" for s in ("train", "val") for n in range(520)]
    names += ["train/c0/a b+c%20?#é.jpg", "train/c1/line\nbreak.jpg", "train/.hidden/a.jpg"]
    files = {name: picture + name.encode() for name in names} | {"val/c2/empty.jpg": b""}
    upload(prefix / "source", making.write_files(source, files))
    proxy.fail = 0.02
    remote, _ = making.scan(prefix / "source", out / "remote")
    local, _ = making.scan(source, out / "local")
    assert (len(remote), remote.id) == (1042, local.id)
    assert making.skipped(out / "remote") == making.skipped(out / "local")


def test_loose_objects_stay_in_place_and_a_changed_one_is_named(out, prefix):
    files = {f"c{n % 2}/{n}.jpg": making.jpeg(n) for n in range(6)}
    upload(prefix / "source", files)
    table, _ = making.scan(prefix / "source", out)
    folder = convert(table, "files", out, storage=prefix)
    assert not [name for name in names_under(folder) if name.endswith(".jpg")]
    assert {name: data for name, (data, _) in contents(str(folder)).items()} == files
    upload(prefix / "source", {"c1/3.jpg": files["c1/3.jpg"] + b"!"})
    with pytest.raises(feedrate.FeedrateError, match=r'3\.jpg" has grown'):
        list(feedrate.Loader(str(folder)))
    with pytest.raises(feedrate.FeedrateError, match=r'3\.jpg" changed after the scan'):
        convert(table, "tar", out)


@pytest.mark.parametrize(
    ("bucket", "variable", "words"),
    [
        ("feedrat", "", 'has no bucket "feedrat"'),
        ("feedrate", "", "does not exist"),
        ("feedrate", "AWS_ACCESS_KEY_ID", "does not know the access key"),
        ("feedrate", "AWS_SECRET_ACCESS_KEY", "refused the secret key"),
    ],
)
def test_a_wrong_bucket_prefix_or_key_gets_one_line(
    proxy, monkeypatch, capfd, bucket, variable, words
):
    if variable:
        monkeypatch.setenv(variable, "wrong-and-private")
    assert cli.main(["verify", f"s3://{bucket}/nothing"]) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert words in line and "private" not in line and proxy.requests <= 4


def test_a_library_s_error_loses_the_credentials_in_it(proxy):
    keys = [os.environ[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")]
    assert describe(RuntimeError(" ".join(keys))) == "RuntimeError: <hidden> <hidden>"


def test_a_lost_server_is_named_and_not_taken_for_damage(table, out, prefix, proxy, monkeypatch):
    folder = convert(table, "tar", out, storage=prefix)
    loader = feedrate.Loader(str(folder), 16, "raw")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy.stop()
    with pytest.raises(StorageError, match=rf"127.0.0.1:{proxy.port} is not answering"):
        list(loader)


def test_damage_is_named_and_converting_again_mends_it(table, out, prefix, capfd, format):
    folder = convert(table, format, out, 60_000, storage=prefix)
    dataset = feedrate.open(str(folder))
    hurt = dataset.files.object(dataset.spans["image"]["file"].max())
    store(hurt.parent, hurt.name, hurt.read_bytes()[:100])
    assert cli.main(["verify", str(folder)]) == 1 and str(hurt) in capfd.readouterr().err
    with pytest.raises(feedrate.FeedrateError, match="is cut short"):
        list(feedrate.Loader(dataset, workload="raw"))
    convert(table, format, out, 60_000, storage=prefix)
    assert cli.main(["verify", str(folder)]) == 0


def test_a_dataset_that_is_replaced_under_an_open_loader_raises(out, prefix):
    folder = convert(table_of(out, [b"one", b"two"]), "tar", out, 10**6, storage=prefix)
    loader = feedrate.Loader(str(folder), workload="raw")
    convert(table_of(out, [b"six", b"ten"]), "tar", out, 10**6, storage=prefix)
    with pytest.raises(feedrate.FeedrateError, match="converted anew"):
        list(loader)


def test_objects_that_we_did_not_make_are_never_touched(table, out, prefix):
    upload(prefix, {"zarr/mine": b"1", "tarball": b"2"})
    with pytest.raises(feedrate.FeedrateError, match="did not make it"):
        convert(table, "zarr", out, storage=prefix)
    folder = convert(table, "tar", out, 30_000, storage=prefix)
    upload(folder, {"notes.txt": b"3"})
    convert(table, "tar", out, 10**6, storage=prefix)
    assert {"zarr/mine", "tarball", "tar/notes.txt"} <= set(names := [*names_under(prefix)])
    assert [name for name in names if name.endswith(".tar")] == ["tar/train-000000.tar"]


def test_a_zip_store_is_refused_by_name(table, out, prefix):
    with pytest.raises(Unsupported, match="store: sharded"):
        convert(table, "zarr", out, options=Options(store="zip"), storage=prefix)


def test_pictures_resume_and_forked_workers_work_as_on_disk(source, out, prefix):
    making.class_folders(source, 50)
    table, _ = making.scan(source, out)
    remote = str(convert(table, "recordio", out, storage=prefix))
    local = convert(table, "recordio", out / "local")
    loader = feedrate.Loader(remote, 8, shuffle_buffer=20)
    begun = [*islice(iter(loader), 3)]
    resumed = feedrate.Loader(remote, 8, shuffle_buffer=20)
    resumed.load_state_dict(loader.state_dict())
    for one, other in zip(
        [*begun, *resumed], feedrate.Loader(local, 8, shuffle_buffer=20), strict=True
    ):
        assert one["image"].equal(other["image"])
    assert order(feedrate.Loader(remote, 8, shuffle=False)) == [*range(50)]

    records = DataLoader(feedrate.open(remote), None, num_workers=2, multiprocessing_context="fork")
    assert {r["name"]: (r["image"], r["label"]) for r in records} == contents(local)


def test_a_listing_gives_each_key_once_wherever_its_pages_end(prefix):
    names = ["a", "t/c0.x", "t/c0-1/a", *(f"{s}/c{n % 3}/{n}" for s in "tv" for n in range(7))]
    upload(prefix / "deep/er", dict.fromkeys(names, b"x"))
    for page in range(1, 8):
        assert sorted(o.name for o in (prefix / "deep/er").objects(page=page)) == sorted(names)


def test_a_listing_that_repeats_a_key_is_refused(out, prefix, monkeypatch):
    upload(prefix, {"a.jpg": making.jpeg(0)})
    twice = [*prefix.objects()] * 2
    monkeypatch.setattr(S3Path, "objects", lambda *_: iter(twice))
    with pytest.raises(feedrate.FeedrateError, match=r'"a\.jpg" twice'):
        making.scan(prefix, out)


def test_a_token_with_a_line_break_is_refused_without_being_shown(proxy, monkeypatch, capfd):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "a-private-token\r")
    assert cli.main(["verify", "s3://feedrate/nothing"]) == 1
    assert "line break" in (text := capfd.readouterr().err) and "private" not in text


def test_a_failing_server_ends_the_job_and_is_not_held_against_a_loader(
    table, out, prefix, proxy, monkeypatch
):
    folders = {("s3", "tar", "default"): convert(table, "tar", out, storage=prefix)}
    log = TrialLog(out / "trials.csv", "")
    runner = Runner(log, folders, BenchOptions(["feedrate"], ["raw"], "quick", 16), 60)
    cell = Cell(
        storage="s3", format="tar", loader="feedrate", workload="raw", batch_size=16, tuned=True
    )
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy.fail = 1
    with pytest.raises(StorageError, match="is not answering"):
        runner.trial(cell, "tuning", {})
    assert not log.rows
