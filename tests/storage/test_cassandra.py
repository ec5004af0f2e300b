"""Cassandra as a format and as a source, on a real server that asks for a password."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from secrets import token_hex
from uuid import UUID, uuid4

import numpy as np
import pandas as pd
import pytest

import cassandra_server
import feedrate
import generated
import growing
import making
from contents import check, subject, table_of
from feedrate import config
from feedrate.adapters import LOADERS
from feedrate.bench.cells import Cell
from feedrate.bench.plan import BenchOptions
from feedrate.bench.runner import Runner
from feedrate.bench.trials import TrialLog
from feedrate.dataset.manifest import Manifest
from feedrate.dataset.verify import verify
from feedrate.errors import FeedrateError, StorageError, Unsupported
from feedrate.formats.variants import Options
from feedrate.sources import kinds
from feedrate.sources.kinds.split_pickle import read_split_file
from feedrate.sources.questions import Question
from feedrate.sources.reading import Reading
from feedrate.sources.scan.parts import join_parts
from feedrate.storage.cassandra_table import KeyedTable, key_texts, reach_keyspace, tables_in
from feedrate.storage.cassandra_url import CassandraUrl
from feedrate.storage.cql import cql_session
from feedrate.storage.cql_blobs import try_reading
from feedrate.storage.cql_connection import BlobRead, CqlConnection
from proxy import TcpProxy
from running import snakemake

pytestmark = pytest.mark.slow
PASSWORD = "a secret of 100%"


class Running:
    def __init__(self, server):
        self.server, self.stack = server, ExitStack()
        self.url = CassandraUrl("127.0.0.1", server.port, "feedrate")
        self.start()

    def start(self):
        self.process = self.stack.enter_context(self.server.running())

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def execute(self, statement, *rows):
        return cql_session(self.url).each(statement, rows or [()])


def keytool(store):
    tool = os.path.join(os.path.dirname(os.path.realpath(cassandra_server.find_java())), "keytool")
    return [tool, "-keystore", store, "-storepass", "unimportant", "-alias", "node"]


def certificate(folder):
    """And the store with its key, for the server."""
    folder.mkdir(exist_ok=True)
    tool = keytool(folder / "keys")
    subprocess.run([*tool, "-genkeypair", "-keyalg", "EC", "-dname", "CN=node"], check=True)
    subprocess.run([*tool, "-exportcert", "-rfc", "-file", folder / "ca.pem"], check=True)
    return folder / "ca.pem"


@pytest.fixture(scope="module")
def cassandra(tmp_path_factory):
    pytest.importorskip("acsylla")
    if not cassandra_server.is_installed():
        pytest.skip("no Cassandra: run scripts/with-cassandra --install")
    certificate(folder := tmp_path_factory.mktemp("cassandra"))
    tls = {"enabled": True, "optional": True, "keystore": str(folder / "keys")}
    server = cassandra_server.Server(
        folder,
        authenticator="PasswordAuthenticator",
        max_mutation_size="1024KiB",
        client_encryption_options=tls | {"keystore_password": "unimportant"},
    )
    with pytest.MonkeyPatch.context() as patch, (running := Running(server)).stack:
        for name in [name for name in os.environ if name.startswith("CASSANDRA_")]:
            patch.delenv(name)
        for name in ("CASSANDRA_USERNAME", "CASSANDRA_PASSWORD"):
            patch.setenv(name, cassandra_server.SUPERUSER)
        running.execute(f"CREATE ROLE reader WITH LOGIN = true AND PASSWORD = '{PASSWORD}'")
        patch.setenv("CASSANDRA_USERNAME", "reader")
        patch.setenv("CASSANDRA_PASSWORD", PASSWORD)
        yield running


@contextmanager
def through_proxy(cassandra):
    """A new port, and so a new session."""
    with TcpProxy(cassandra.url.port) as proxy:
        yield proxy, replace(cassandra.url, port=proxy.port)


def stored(table, url, out, **how):
    return making.convert(table, "cassandra", out, options=Options(server=str(url)), **how)


def photos(root, count, **extra):
    files = {f"class{n % 3}/{n}.jpg": making.jpeg(n) for n in range(count)}
    making.write_files(root / "source", files | extra)
    return making.scan(root / "source", root)[0]


def data_table(folder):
    return KeyedTable.of_layout(Manifest.load(folder).layout)


def indices(loader):
    return [index for batch in loader for index in batch["index"].tolist()]


@pytest.fixture(scope="module")
def dataset(cassandra, tmp_path_factory):
    root = tmp_path_factory.mktemp("rows")
    return stored(photos(root, 103), cassandra.url, root, shard_size=10_000)


def test_the_tables_are_those_of_the_plugin(cassandra, dataset):
    data, records = data_table(dataset), [*feedrate.open(dataset)]
    metadata = data.beside(data.url.table.replace("data", "metadata"))
    assert {name: own.type for name, own in data.columns().items()} == {
        "id": "uuid",
        "label": "int",
        "data": "blob",
    }
    keys = key_texts(np.load(dataset / "train.keys.npy"))
    assert data.get(["data", "label"], keys) == [(r["image"], r["label"]) for r in records]
    wanted = [(r["label"], r["name"][:6], "train") for r in records]
    assert metadata.scan("label", "or_label", "or_split") == dict(zip(keys, wanted, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "mixed",
        "clips",
        *(pytest.param(n, marks=pytest.mark.exhaustive) for n in ("sparse", "masks")),
    ],
)
def test_every_loader_reads_any_content(cassandra, tmp_path, content):
    folder = stored(table := table_of(content, tmp_path), cassandra.url, tmp_path)
    found = {r["name"]: r for split in table.splits for r in feedrate.open(folder, split.name)}
    for name, record in making.records(table).items():
        np.testing.assert_equal(found[name] | {"split": record["split"]}, record | {"name": name})
    outcome = check(*(subject(folder, loader, "raw", 4) for loader in LOADERS))
    assert outcome.status == "ok", outcome.reason


@pytest.mark.parametrize("loader", LOADERS)
def test_exported_loaders_share_each_epoch_among_ranks(dataset, tmp_path, loader):
    (path := tmp_path / "loader.py").write_text(
        generated.code_of(subject(dataset, loader, "train"))
    )
    assert PASSWORD not in path.read_text()
    epochs = generated.run_file(path, loader != "feedrate", generated.epochs)
    orders = [[n for rank in own for b in rank for n in b["index"]] for own in epochs]
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == [*range(103)]


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(("count", "ranks"), [(26, 4), (103, 2), (103, 100)])
def test_ranks_get_each_sample_once(dataset, count, ranks, in_order):
    how = {"indices": range(count), "world_size": ranks, "in_order": in_order, "last_batch": "pad"}
    batches = [b for n in range(ranks) for b in feedrate.Loader(dataset, 6, "raw", rank=n, **how)]
    real = [n for b in batches for n in b["index"][: 6 - b["padding"]].tolist()]
    assert sorted(real) == [*range(count)]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("shard_size", "ranks"), [(12_500, 2), (104_000, 4)])
def test_real_ranks_get_each_sample_once_and_one_that_dies_is_named(
    cassandra, tmp_path, monkeypatch, shard_size, ranks
):
    monkeypatch.setenv("PYTHONPATH", f"{making.ROOT}/workflow:{making.ROOT}/tests/support")
    files = {f"class{n % 3}/{n}.jpg": making.jpeg(n).ljust(2000, b"\0") for n in range(102)}
    folder = stored(photos(tmp_path, 0, **files), cassandra.url, tmp_path, shard_size=shard_size)
    assert len(feedrate.open(folder).shards) == {2: 17, 4: 2}[ranks]
    work = {"workload": "raw", "cache": "unknown", "batch_size": 6, "world_size": ranks}
    cells = {
        name: Cell(storage="cassandra", format="cassandra", loader=name, tuned=False, **work)
        for name in (*LOADERS, "planted")
    }
    options = BenchOptions([*cells], ["raw"], "quick", 6, remote=["cassandra"])
    log = TrialLog(tmp_path / "trials.csv", "")
    with closing(Runner(log, {cells["planted"].copy: folder}, options, 120)) as runner:
        for loader in LOADERS:
            settings = runner.search_space(cells[loader]).value.defaults
            assert (checked := runner.check(cells[loader], settings)).status == "ok", checked.reason
            assert runner.trial(cells[loader], "round", settings)["samples"] == 102
        row = runner.trial(cells["planted"], "round", {"fault": "rank 1 is killed"})
        assert row["reason"].startswith("rank 1: the process was ended by SIGKILL")


def test_a_state_resumes_exactly_or_is_refused(dataset):
    whole, loader = indices(feedrate.Loader(dataset, 8)), feedrate.Loader(dataset, 8)
    first, resumed = indices(islice(loader, 5)), feedrate.Loader(dataset, 8, requests=16)
    resumed.load_state_dict(loader.state_dict())
    assert first + indices(resumed) == whole
    loader = feedrate.Loader(dataset, 8, in_order=False)
    assert len(indices(loader)) == 103 and loader.state_dict()["epoch"] == 1
    indices(islice(loader, 5))
    with pytest.raises(FeedrateError, match="in_order=True"):
        loader.state_dict()


def test_later_batches_pass_one_that_is_late(dataset, monkeypatch):
    records, usual = [*feedrate.open(dataset)], indices(feedrate.Loader(dataset, 8, "raw"))
    late, passed = np.load(dataset / "train.keys.npy")[usual[0]].tobytes(), threading.Event()

    def held_back(url, statement, reads):
        assert late not in [read.key for read in reads] or passed.wait(60)
        try_reading(url, statement, reads)

    monkeypatch.setattr("feedrate.formats.cassandra.rows.try_reading", held_back)
    found = []
    for batch in feedrate.Loader(dataset, 8, "raw", in_order=False):
        passed.set()
        found += batch["index"].tolist()
        assert [*map(bytes, batch["image"])] == [records[n]["image"] for n in batch["index"]]
    assert found[:8] != usual[:8] and sorted(found) == sorted(usual)


def blobs(table, keys, lengths):
    """What the first attempt reads, without the driver."""
    reads = [BlobRead(k, memoryview(bytearray(n))) for k, n in zip(keys, lengths, strict=True)]
    try_reading(table.url, table.by_key(["data"]), reads)
    return [bytes(read.target) if read.done else None for read in reads]


def keys_and_images(folder):
    return np.load(folder / "train.keys.npy").tolist(), [r["image"] for r in feedrate.open(folder)]


@pytest.mark.parametrize("authority", ["none", "the server's", "another"])
def test_blobs_are_read_without_the_driver(cassandra, dataset, tmp_path, monkeypatch, authority):
    keys, images = keys_and_images(dataset)
    if authority == "another":
        monkeypatch.setenv("CASSANDRA_CA_CERT", str(certificate(tmp_path)))
    elif authority != "none":
        monkeypatch.setenv("CASSANDRA_CA_CERT", str(cassandra.server.folder / "ca.pem"))
    with through_proxy(cassandra) as (_, url):
        table = KeyedTable(replace(url, table=data_table(dataset).url.table))
        found = blobs(table, keys, map(len, images))
    assert found == ([None] * 103 if authority == "another" else images)


def test_only_a_blob_of_the_expected_length_is_taken(cassandra):
    table = KeyedTable(replace(cassandra.url, table="blobs"))
    cassandra.execute(f"CREATE TABLE {table.url.cql} (id uuid PRIMARY KEY, data blob)")
    values = [b"1234", b"123", b"12345", b"", None, bytes(100_000), b"abcd"]
    keys = [uuid4() for _ in range(len(values) + 1)]
    insert = f"INSERT INTO {table.url.cql} (id, data) VALUES (?, ?)"
    cassandra.execute(insert, *zip(map(str, keys), values, strict=False))
    found = blobs(table, [key.bytes for key in keys], [4] * len(keys))
    assert found == [b"1234", None, None, None, None, None, b"abcd", None]
    # The server now forgets the statement, so it must be prepared again.
    cassandra.execute(f"ALTER TABLE {table.url.cql} ADD more int")
    assert [blobs(table, [keys[0].bytes], [4]) for _ in range(2)] == [[None], [b"1234"]]


def test_the_loader_needs_the_driver_only_for_failures(dataset, monkeypatch):
    _, images = keys_and_images(dataset)
    monkeypatch.delattr(KeyedTable, "get")
    loader = feedrate.Loader(dataset, 8, "raw", requests=24)
    for epoch in (0, 1, 2, 7):  # the next one's first rows are asked for early
        loader.set_epoch(epoch)
        (fresh := feedrate.Loader(dataset, 8, "raw")).set_epoch(epoch)
        found = [bytes(image) for batch in loader for image in batch["image"]]
        assert found == [images[n] for n in indices(fresh)]


@pytest.mark.exhaustive
def test_each_row_is_asked_of_the_node_that_has_it(cassandra, tmp_path, monkeypatch):
    def count(host, kind):
        with closing(CqlConnection(host, first.port, {})) as connection:
            rows = connection.select("table_name, count", f"system_views.{kind}_read_latency")
        return sum(row["count"] for row in rows if row["table_name"] == table.url.table)

    for name in ("one", "two"):
        (tmp_path / name).mkdir()
    first = cassandra_server.Server(tmp_path / "one", num_tokens=8)
    second = cassandra_server.Server(
        tmp_path / "two", host="127.0.0.2", beside=first, num_tokens=8, auto_bootstrap=False
    )
    with (one := Running(first)).stack, second.running() as process:
        while not any(one.execute("SELECT tokens FROM system.peers")):
            time.sleep(0.2)
        table = data_table(folder := stored(photos(tmp_path, 200), one.url, tmp_path))
        (keys, images), hosts = keys_and_images(folder), ("127.0.0.1", "127.0.0.2")
        places = [(host, kind) for kind in ("coordinator", "local") for host in hosts]
        before = [count(*place) for place in places]
        assert blobs(table, keys, map(len, images)) == images
        asked = [count(*place) - n for place, n in zip(places, before, strict=True)]
        assert asked[:2] == asked[2:] and sum(asked[:2]) == 200 and min(asked) > 0
        process.kill()
        process.wait()
        assert blobs(table, keys, map(len, images)).count(None) == asked[1]
        monkeypatch.setenv("CASSANDRA_RETRY_S", "0.3")
        with pytest.raises(StorageError, match="is not answering"):
            indices(feedrate.Loader(folder, 8, "raw"))


def test_dropped_connections_lose_nothing(cassandra, tmp_path):
    with through_proxy(cassandra) as (proxy, url):
        proxy.fail, proxy.latency_s = 0.3, 0.002
        folder = stored(photos(tmp_path, 60), url, tmp_path, shard_size=5000)
        loader, before = feedrate.Loader(folder, 4, "raw", requests=8), proxy.failed
        while proxy.failed < before + 3:
            assert sorted(indices(loader)) == [*range(60)]


def test_an_epoch_goes_on_after_a_restart(cassandra, dataset, monkeypatch):
    monkeypatch.setenv("CASSANDRA_RETRY_S", "300")
    batches = iter(feedrate.Loader(dataset, 4, "raw", requests=4))
    found = indices(islice(batches, 3))
    cassandra.stop()
    reading = threading.Thread(target=lambda: found.extend(indices(batches)))
    reading.start()
    time.sleep(0.3)
    assert reading.is_alive()
    cassandra.start()
    reading.join()
    assert sorted(found) == [*range(103)]


def test_a_dead_server_is_one_line(cassandra, tmp_path, monkeypatch):
    with through_proxy(cassandra) as (_, url):
        folder = stored(photos(tmp_path, 20), url, tmp_path)
    monkeypatch.setenv("CASSANDRA_RETRY_S", "0.3")
    with pytest.raises(StorageError, match=f"^the Cassandra server at 127.0.0.1:{url.port} is not"):
        indices(feedrate.Loader(folder, 4))


def test_an_outage_between_epochs_is_forgotten(cassandra, tmp_path, monkeypatch):
    def out_once(url, statement, reads):
        if asked.count(key := reads[0].key) == 1 and len(failures) < 1:
            failures.append(key)
            raise StorageError("not answering")
        asked.append(key)
        try_reading(url, statement, reads)

    folder, asked, failures = stored(photos(tmp_path, 12), cassandra.url, tmp_path), [], []
    monkeypatch.setattr("feedrate.formats.cassandra.rows.try_reading", out_once)
    loader = feedrate.Loader(folder, 4, "raw", shuffle=False, requests=4)
    assert indices(loader) == [*range(12)]
    while not failures:
        time.sleep(0.05)
    time.sleep(0.2)
    assert indices(loader) == [*range(12)]


def test_exit_does_not_wait_for_a_dead_server(cassandra, monkeypatch):
    with through_proxy(cassandra) as (_, url):
        pass
    program = f"""
import time
from concurrent.futures import ThreadPoolExecutor
from feedrate.storage.cassandra_url import CassandraUrl
from feedrate.storage.cql import cql_session
retrying = ThreadPoolExecutor().submit(cql_session({url!r}).each, "USE feedrate", [()])
time.sleep(0.5)
assert not retrying.done()
"""
    monkeypatch.setenv("CASSANDRA_RETRY_S", "3600")
    monkeypatch.setenv("PYTHONPATH", f"{making.ROOT}/workflow")
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.exhaustive
def test_a_clients_certificate(cassandra, tmp_path, monkeypatch):
    authority, own = certificate(tmp_path), certificate(tmp_path / "client")
    trusting = [*keytool(tmp_path / "trusted"), "-importcert", "-noprompt", "-file", own]
    subprocess.run(trusting, check=True)
    exporting = [
        "openssl",
        "pkcs12",
        "-in",
        tmp_path / "client/keys",
        "-passin",
        "pass:unimportant",
    ]
    subprocess.run([*exporting, "-nodes", "-out", both := tmp_path / "both.pem"], check=True)
    tls = {"enabled": True, "optional": True, "require_client_auth": True}
    for kind, name in (("keystore", "keys"), ("truststore", "trusted")):
        tls |= {kind: str(tmp_path / name), f"{kind}_password": "unimportant"}
    monkeypatch.setenv("CASSANDRA_CA_CERT", str(authority))
    with (
        server := Running(cassandra_server.Server(tmp_path, client_encryption_options=tls))
    ).stack:
        monkeypatch.setenv("CASSANDRA_CLIENT_CERT", str(both))
        folder = stored(photos(tmp_path, 5), server.url, tmp_path / "out")
        keys, images = keys_and_images(folder)
        assert blobs(data_table(folder), keys, map(len, images)) == images
        monkeypatch.delenv("CASSANDRA_CLIENT_CERT")
        with through_proxy(server) as (_, url), pytest.raises(StorageError, match="client's cert"):
            reach_keyspace(url)


def test_credentials_and_tls(cassandra, tmp_path, monkeypatch):
    def connect(**variables):
        with through_proxy(cassandra) as (_, url), monkeypatch.context() as patch:
            for name in ("USERNAME", "PASSWORD"):
                patch.delenv(f"CASSANDRA_{name}")
            for name, value in variables.items():
                patch.setenv(f"CASSANDRA_{name}", str(value))
            reach_keyspace(url)

    file, trusted = tmp_path / "credentials", cassandra.server.folder / "ca.pem"
    text = f"[PlainTextAuthProvider]\nusername = reader\npassword = {PASSWORD}\n"
    file.write_bytes(f"\ufeff{text}[ssl]\ncertfile = {trusted}\n".replace("\n", "\r\n").encode())
    connect(CREDENTIALS=file)
    (tmp_path / "bare").write_text(f"password = {PASSWORD}")
    for variables, problem in (
        ({"CREDENTIALS": file, "PASSWORD": "not " + PASSWORD}, "refused the login"),
        ({}, "refused the login"),
        ({"CREDENTIALS": file, "CA_CERT": certificate(tmp_path / "other")}, "TLS with"),
        ({"CREDENTIALS": file, "CA_CERT": file}, "CA_CERT is no certificate"),
        ({"CREDENTIALS": file, "CLIENT_CERT": trusted}, "and its own key"),
        ({"CREDENTIALS": file, "CLIENT_KEY": trusted}, "key only with"),
        ({"CREDENTIALS": tmp_path / "bare"}, "not in cqlsh's form"),
        ({"CREDENTIALS": tmp_path / "none"}, "No such file"),
    ):
        with pytest.raises(StorageError, match=problem) as raised:
            connect(**variables)
        assert PASSWORD not in str(raised.value)


def test_damage_is_named_and_mended(cassandra, tmp_path):
    folder = stored(table := photos(tmp_path, 12), cassandra.url, tmp_path, shard_size=2000)
    data, keys = data_table(folder), key_texts(np.load(folder / "train.keys.npy"))
    names = [record["name"] for record in feedrate.open(folder)]
    cassandra.execute(f"DELETE FROM {data.url.cql} WHERE id = ?", [keys[3]])
    cassandra.execute(f"UPDATE {data.url.cql} SET label = 7 WHERE id = ?", [keys[11]])
    with pytest.raises(FeedrateError, match=f'"{names[3]}": .* has no row {keys[3]}'):
        indices(feedrate.Loader(folder, 4))
    metadata = data.beside(f"meta{data.url.table}").url.cql
    cassandra.execute(f"UPDATE {metadata} SET label = 7 WHERE id = ?", [keys[7]])
    problems = verify(Manifest.load(folder))
    assert all(names[n] in line for n, line in zip((3, 7, 11), problems, strict=True))
    stored(table, cassandra.url, tmp_path, shard_size=2000)
    assert not verify(Manifest.load(folder))


def test_a_large_sample_is_refused_before_any_writing(cassandra, tmp_path):
    table = photos(tmp_path, 3, **{"class0/large.jpg": making.jpeg(9).ljust(1 << 20, b"\0")})
    before = tables_in(cassandra.url)
    with pytest.raises(Unsupported, match=r'"class0/large.jpg" has 1.0 MB'):
        stored(table, cassandra.url, tmp_path)
    assert tables_in(cassandra.url) == before


def test_only_its_own_tables_are_dropped(cassandra, dataset, tmp_path):
    first = data_table(stored(photos(tmp_path, 4), cassandra.url, tmp_path))
    before = {*tables_in(cassandra.url)}
    second = data_table(stored(table := photos(tmp_path, 5), cassandra.url, tmp_path))
    name = first.url.table
    assert before - {*tables_in(cassandra.url)} == {name, f"meta{name}"}
    cassandra.execute(f"ALTER TABLE {second.url.cql} WITH comment = 'mine'")
    with pytest.raises(FeedrateError, match="feedrate did not make it"):
        stored(table, cassandra.url, tmp_path)


def test_an_update_keeps_rows_and_open_readers(cassandra, tmp_path):
    folder, how = (
        tmp_path / "data",
        {"shard_size": 3000, "options": Options(server=str(cassandra.url))},
    )
    growing.update(photos(tmp_path, 30), "cassandra", folder, tmp_path / "work", **how)
    reader, data = feedrate.open(folder), data_table(folder)
    before, old_keys = [*reader], {*key_texts(np.load(folder / "train.keys.npy"))}
    shutil.rmtree(tmp_path / "source")
    table = photos(tmp_path, 29, **{"class1/new.jpg": making.jpeg(77)})
    assert growing.update(table, "cassandra", folder, tmp_path / "work", **how).kept
    keys = {*key_texts(np.load(folder / "train.keys.npy"))}
    assert data_table(folder) == data and [*reader] == before and len(keys - old_keys) == 1
    assert {*data.beside(f"meta{data.url.table}").scan()} == keys
    lives = cassandra.execute(f"SELECT id, TTL(data) FROM {data.url.cql}")[0]
    assert {str(key) for key, seconds in lives if seconds} == old_keys - keys

    cassandra.execute(f"DROP TABLE {data.url.cql}")
    table = photos(tmp_path, 33)
    assert not growing.update(table, "cassandra", folder, tmp_path / "work", **how).kept
    assert not verify(Manifest.load(folder))


@pytest.fixture(scope="module")
def users_table(cassandra):
    """With one row that only the metadata has, and one that it lacks."""
    url = replace(cassandra.url, table=f"Data_data_{token_hex(4)}")
    metadata = replace(url, table=url.table.replace("data", "metadata"))
    odd = '"a ""b"" , c" text'
    cassandra.execute(f"CREATE TABLE {url.cql} (id uuid PRIMARY KEY, label int, data blob, {odd})")
    about = "id uuid PRIMARY KEY, label int, or_label text, or_split text"
    cassandra.execute(f"CREATE TABLE {metadata.cql} ({about})")
    rows = [[str(uuid4()), n % 2, making.jpeg(n)] for n in range(202)]
    cassandra.execute(f"INSERT INTO {url.cql} (id, label, data) VALUES (?, ?, ?)", *rows[1:])
    listed = [
        [key, label, ("cat", "dog")[label], "train" if n % 5 else "val"]
        for n, (key, label, _) in enumerate(rows[:-1])
    ]
    insert = f"INSERT INTO {metadata.cql} (id, label, or_label, or_split) VALUES (?, ?, ?, ?)"
    cassandra.execute(insert, *listed)
    return url, rows


def taken(url, out, limit=None, **options):
    reading = Reading(out / "work", options, url=str(url))
    inventory = kinds.list_source("cassandra", reading, out / "work", limit=limit)
    return join_parts(inventory, 0, out / "samples.parquet", out / "skipped.csv").table


def test_a_table_is_a_source(users_table, tmp_path):
    url, rows = users_table
    table = taken(url, tmp_path)
    assert table.schema.classes == ("cat", "dog")
    assert making.records(table) == {
        key: {"split": "train" if n % 5 else "val", "image": data, "label": label}
        for n, (key, label, data) in enumerate(rows[1:-1], 1)
    }
    skipped = making.skipped(tmp_path)
    assert "no such row" in skipped[rows[0][0]] and "not listed" in skipped[rows[-1][0]]
    few = taken(url, tmp_path / "few", limit=7, metadata="none")
    assert [(split.name, split.stop) for split in few.splits] == [("train", 7)]


def test_columns_keep_their_meaning(cassandra, tmp_path):
    url = replace(cassandra.url, table="pairs_VAL_256")
    columns = "id uuid PRIMARY KEY, depth blob, photo blob, mask blob, label text"
    cassandra.execute(f"CREATE TABLE {url.cql} ({columns})")
    rows = [[str(uuid4()), b"far", making.jpeg(0), making.jpeg(1), f"c{n}"] for n in range(300)]
    insert = f"INSERT INTO {url.cql} (id, depth, photo, mask, label) VALUES (?, ?, ?, ?, ?)"
    cassandra.execute(insert, *rows)
    with pytest.raises(Question):
        taken(url, tmp_path)
    table = taken(url, tmp_path, limit=1, data_column="photo")
    (record,) = making.records(table).values()
    assert (record["split"], record["image"], record["depth"]) == ("val", making.jpeg(0), b"far")
    assert "mask" in record and len(table.schema.classes) == 300


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_split_file_is_read_and_not_run(users_table, tmp_path, protocol):
    (url, rows), file = users_table, tmp_path / "splits.pckl"
    content = {
        "data_table": f"feedrate.{url.table}",
        "row_keys": np.array([UUID(key) for key, *_ in rows[1:9]]),
        "split": [np.array([7, 0, 2]), np.array([1, 3], ">i4")],
        "num_classes": np.int64(2),
        "planted": Planted(tmp_path / "ran"),
    }
    file.write_bytes(pickle.dumps(content, protocol))
    found = making.records(taken(url, tmp_path, split_file=str(file)))
    wanted = {rows[1 + n][0]: "val" if n in (1, 3) else "train" for n in (7, 0, 2, 1, 3)}
    assert {name: own["split"] for name, own in found.items()} == wanted
    assert not (tmp_path / "ran").exists()
    for data, problem in (
        (pickle.dumps(content | {"split": [[0, 1], [1]]}), "in train and in val"),
        (pickle.dumps(content | {"split": [[-1]]}), "no split file"),
        (pickle.dumps(content | {"data_table": "other.data"}), '"other.data", and not'),
        (pickle.dumps(content)[:-20], "is damaged"),
    ):
        file.write_bytes(data)
        with pytest.raises(FeedrateError, match=problem):
            read_split_file(file, url)


def test_a_run_ranks_the_table_beside_its_copies(cassandra, users_table, tmp_path):
    settings = [f"source={users_table[0]}", f"cassandra={cassandra.url}", "preset=quick"]
    settings += ["formats=existing,cassandra,tar", "loaders=feedrate", "workloads=train", "size=32"]
    snakemake(tmp_path, config=[*settings, "batch_size=16"])
    cells = pd.read_csv(tmp_path / "results/summary.csv")
    assert {*zip(cells.storage, cells.format, cells.status, cells.converted, strict=True)} == {
        ("cassandra", "existing", "ok", False),
        ("cassandra", "cassandra", "ok", True),
        ("local", "tar", "ok", True),
    }
    own = data_table(tmp_path / "results/data/cassandra").url
    refused = snakemake(
        tmp_path, config=[f"source={own}", *settings[1:], "overwrite=true"], check=False
    )
    assert "this outdir's own copy" in refused.complaint
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if PASSWORD.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"cassandra": "cassandra://me:hidden@127.0.0.1/ks"}, "takes no credentials"),
        ({"source": "cassandra://me:hidden@127.0.0.1/ks/data"}, "takes no credentials"),
        ({"cassandra": "cassandra://127.0.0.1/ks;hidden"}, "only letters, digits"),
        ({"cassandra": "cassandra://127.0.0.1/ks/data"}, "only the keyspace"),
        ({"source": "cassandra://127.0.0.1/ks"}, "add the name of the data table"),
        ({"storage": "cassandra://127.0.0.1/ks"}, "Cassandra is a format"),
    ],
)
def test_a_wrong_url_is_refused(given, problem):
    with pytest.raises(FeedrateError, match=problem) as raised:
        config.parse(given)
    assert "hidden" not in str(raised.value)
