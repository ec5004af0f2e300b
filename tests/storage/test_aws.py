"""What AWS and Cloudflare R2 document, and SeaweedFS does not hold us to."""

import os
import random
import re
import socket
import subprocess
from dataclasses import replace

import pytest

import feedrate
import generated
import like_aws
from contents import subject
from feedrate.bench.isolation import isolated
from feedrate.bench.trial_config import search_space
from feedrate.durable import storing
from feedrate.formats.variants import DEFAULTS, Options
from feedrate.storage import S3Path
from like_aws import BUCKET, REGION, ROLE_KEY, SECRET, USER_KEY
from making import contents, convert, table_of

PAYLOADS = [bytes([n]) * (200 + n) for n in range(12)]
EXPECTED = {f"r{n}": (data, n % 3) for n, data in enumerate(PAYLOADS)}
HOSTS = [f"{BUCKET}.s3.{region}.amazonaws.com" for region in ("us-east-1", REGION)]
KEYS = {"AWS_ACCESS_KEY_ID": USER_KEY, "AWS_SECRET_ACCESS_KEY": SECRET}


@pytest.fixture
def aws(tmp_path):
    with like_aws.serving(tmp_path) as server:
        yield server


@pytest.fixture
def role(aws):
    """The settings for a role. Only it may read, and the user's own keys may only assume it."""
    (aws.home / "config").write_text(
        f"[profile user]\naws_access_key_id = {USER_KEY}\naws_secret_access_key = {SECRET}\n"
        "[profile reader]\nregion = us-east-1\nsource_profile = user\n"
        "role_arn = arn:aws:iam::123456789012:role/r\n"
    )
    aws.set(key=ROLE_KEY)
    profile = {"AWS_CONFIG_FILE": str(aws.home / "config"), "AWS_PROFILE": "reader"}
    return profile | {"AWS_ENDPOINT_URL": aws.url}


def dataset_in(aws, format, options=DEFAULTS):
    out = aws.home / "out"
    table = table_of(out, PAYLOADS, [n % 3 for n in range(12)])
    convert(table, format, out, 1000, options=options, storage=aws.objects)
    return S3Path(BUCKET, format)


def value_of(settings, function, *arguments):
    """In a fresh process with only these settings. If they name no region, the guess is wrong."""
    outcome = isolated(_with_settings, settings, function, arguments, timeout=60)
    assert outcome.status == "ok", outcome.reason
    return outcome.value


def _with_settings(settings, function, arguments):
    for name in [name for name in os.environ if re.match("AWS_|.*_PROXY$", name.upper())]:
        del os.environ[name]
    os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    os.environ |= settings | {"AWS_EC2_METADATA_DISABLED": "true"}
    resolve = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        assert host == "127.0.0.1", f"{host} was looked up"
        return resolve(host, *rest, **options)

    socket.getaddrinfo = only_loopback
    return function(*arguments)


@pytest.mark.parametrize("rules", [{}, {"key": None, "unlisted": True}], ids=["signed", "public"])
def test_amazon_is_asked_for_the_region_once_and_then_read_at_that_regions_host(aws, rules):
    names = ",".join(f"DNS:{host}" for host in (*HOSTS, f"{BUCKET}.s3.amazonaws.com"))
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += f" -keyout key.pem -out cert.pem -addext subjectAltName={names}"
    subprocess.run(command.split(), cwd=aws.home, check=True, capture_output=True)
    settings = {"https_proxy": aws.url, "AWS_CA_BUNDLE": str(aws.home / "cert.pem")}
    aws.set(**rules)
    url = str(dataset_in(aws, "tar"))
    assert value_of(settings if rules else settings | KEYS, contents, url) == EXPECTED
    first, *later = aws.requests
    assert first == {"method": "HEAD", "host": HOSTS[0], "key": "", "status": 400}
    assert {request["host"] for request in later} == {HOSTS[1]}
    assert sum(not request["key"] for request in later) == 1  # botocore follows the first reply


def test_a_region_that_the_server_accepts_stays_whatever_it_names(aws):
    aws.set(region="auto", named="ENAM")
    settings = KEYS | {"AWS_ENDPOINT_URL": aws.url, "AWS_REGION": "auto"}
    assert value_of(settings, contents, str(dataset_in(aws, "tar"))) == EXPECTED


def _labels(make_loader):
    return sorted(label for batch in make_loader() for label in batch["label"].tolist())


@pytest.mark.parametrize(
    ("format", "loader", "settings"),
    [
        ("zarr", "torch", {"workers": 1}),
        ("tiledb", "torch", {"workers": 0}),
        ("tfrecord", "dali", {"reader": "native"}),
    ],
)
def test_other_libraries_get_the_region_and_a_roles_keys_and_no_file_gets_those(
    aws, role, tmp_path, capfd, format, loader, settings
):
    one = replace(subject(dataset_in(aws, format), loader, "raw", 4), settings=settings)
    value_of(role, _read_an_epoch, one)
    assert value_of(role, _exported, one, tmp_path / "loader.py") == [0] * 4 + [1] * 4 + [2] * 4
    assert {request["status"] for request in aws.requests if request["key"]} <= {200, 206, 404}
    shown = (tmp_path / "loader.py").read_text() + "".join(capfd.readouterr())
    assert not [secret for secret in (ROLE_KEY, SECRET, "private-token") if secret in shown]


def _read_an_epoch(one):
    before = dict(os.environ)
    task = replace(one, settings=search_space(one).first_guess | one.settings).task()
    with one.adapter.feed(task) as feed:
        assert sum(len(batch["label"]) for batch in feed) == len(task.samples)
    assert {n: v for n, v in os.environ.items() if n.startswith("AWS")}.items() <= before.items()


def _exported(one, path):
    path.write_text(generated.code_of(one))
    return generated._with_module(path, _labels, ())


def _across_an_expiry(one, aws):
    def labels(batches):
        return sorted(label for batch in batches for label in batch["label"].tolist())

    (path := aws.home / "loader.py").write_text(generated.code_of(one))
    exported = generated._with_module(path, lambda make_loader: make_loader(), ())
    task = replace(one, settings=search_space(one).first_guess | one.settings).task()
    with one.adapter.feed(task) as feed:
        before = labels(feed), labels(exported)
        aws.set(generation=1)
        return {(*own,) for own in (*before, labels(feed), labels(exported))}


def test_tiledb_reads_on_when_a_roles_keys_expire(aws, role):
    aws.set(minutes=5)  # so near their end that botocore renews them at every use
    folder = dataset_in(aws, "tiledb", Options("lz4"))
    one = replace(subject(folder, "torch", "raw", 4), settings={"workers": 0})
    assert value_of(role, _across_an_expiry, one, aws) == {(0,) * 4 + (1,) * 4 + (2,) * 4}


def _uploaded():
    data = memoryview(random.Random(0).randbytes(1_000_003) * 53)
    with storing(S3Path(BUCKET), "large") as sink:
        for start, stop in ((0, 7), (7, 17_000_000), (17_000_000, 52_000_000), (52_000_000, None)):
            sink.write(data[start:stop])
    return S3Path(BUCKET, "large").read_bytes() == data


def test_an_upload_has_equal_parts_whatever_the_sizes_of_the_writes(aws):
    assert value_of(KEYS | {"AWS_ENDPOINT_URL": aws.url, "AWS_REGION": REGION}, _uploaded)


@pytest.mark.parametrize("bucket", ["pets--usw2-az1--x-s3", "pets--usw2-az1--xa-s3"])
def test_a_directory_bucket_is_refused_by_name(bucket):
    with pytest.raises(feedrate.FeedrateError, match=r"directory bucket.*general purpose"):
        feedrate.open(f"s3://{bucket}/tar")
