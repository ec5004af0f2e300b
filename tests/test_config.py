import json
import re
from pathlib import Path

import pytest
import yaml

from feedrate import cli, config
from feedrate.errors import FeedrateError
from feedrate.pipeline import invocation
from making import ROOT


def test_the_shipped_config_the_docs_and_the_model_agree():
    lines = (ROOT / "config/config.yaml").read_text()
    shown = yaml.safe_load("\n".join(re.findall(r"^# (\w+: .*)$", lines, re.MULTILINE)))
    documented = re.findall(
        r"^\| `(\w+)` \|", (ROOT / "config/README.md").read_text(), re.MULTILINE
    )
    keys = list(config.Settings.model_fields)
    assert list(shown) == keys == documented[: len(keys)]
    assert dict(config.parse(shown)) == dict(config.parse({}))


@pytest.mark.parametrize(
    ("given", "key", "value"),
    [
        ({"formats": "Zarr, tar"}, "formats", ("tar", "zarr")),
        ({"formats": {"zarr": None}}, "formats", ("zarr",)),
        ({"loaders": ["dali"]}, "loaders", ("dali",)),
        ({"shard_size": "256MB"}, "shard_size", 256_000_000),
        ({"shard_size": "1.5 GiB"}, "shard_size", 3 * 2**29),
        ({"shard_size": "64mi"}, "shard_size", 2**26),
        ({"shard_size": "2 k"}, "shard_size", 2000),
        ({"shard_size": 50_000}, "shard_size", 50_000),
        ({"limit": 1e3}, "limit", 1000),
        ({"limit": "none"}, "limit", None),
        ({"overwrite": "yes"}, "overwrite", True),
        ({"access": "Single, slice:010:5"}, "access", ("single", "slice:10:5")),
        ({"sweep": {"workers": "4,0", "epochs": 2}}, "sweep", {"workers": (0, 4), "epochs": (2,)}),
        ({}, "preset_name", "quick"),
        ({"source": "/mine"}, "preset_name", "standard"),
        ({"source": {"path": "/mine", "splits": "false"}}, "demo", False),
        ({"storage": "/fast"}, "locations", {"local": Path("/fast")}),
        ({"outdir": "/o"}, "locations", {"local": Path("/o/data")}),
    ],
)
def test_values_are_read_as_people_type_them(given, key, value):
    assert getattr(config.parse(given), key) == value


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"soruce": "x"}, 'unknown config key "soruce". Did you mean "source"'),
        ({"formats": "tar,zar"}, 'unknown format "zar". Did you mean "zarr"'),
        ({"source": None}, "source is empty"),
        ({"formats": []}, "formats: name at least one"),
        ({"source": {"pth": "x"}}, 'Did you mean "path"'),
        ({"source": {"path": "x", "kind": "cocoa"}}, 'unknown kind "cocoa"'),
        ({"storage": {"gcs": "gs://bucket"}}, "gs:// is not supported"),
        ({"source": "s3://key:secret@bucket/a"}, "with no host or credentials"),
        ({"outdir": "s3://bucket/a"}, "must be a folder"),
        ({"world_size": 3, "nodes": 2}, "does not spread evenly"),
        ({"world_size": 0}, "whole numbers from 1 up"),
        ({"storage": {"../x": "/a"}}, "only letters"),
        ({"preset": "fast"}, 'unknown preset "fast"'),
        ({"limit": 0}, "limit: input should be greater than or equal to 1"),
        ({"limit": True}, "limit: expected a number"),
        ({"seed": "x"}, 'seed: .* but is "x"'),
        ({"shard_size": 256}, "needs a unit"),
        ({"shard_size": "1,5GB"}, "is not a size"),
        ({"shard_size": "8Mbit"}, "is not a size"),
        ({"shard_size": "0MB"}, "is not a size"),
        ({"cache": "hot"}, 'unknown cache "hot"'),
        ({"access": "slice:5"}, "is not slice:OFFSET:LENGTH"),
        ({"access": "sequental"}, 'Did you mean "sequential"'),
        ({"sweep": {"worker": [1]}}, 'Did you mean "workers"'),
        ({"sweep": {"prefetch": [0]}}, "prefetch needs whole numbers from 1 up"),
        ({"sweep": "workers"}, "such as {workers"),
        ({"variants": ["gzip"]}, "expected names and their options"),
        ({"variants": {"a.b": {"store": "zip"}}}, "only letters"),
        ({"variants": {"default": {"store": "zip"}}}, "is taken"),
        ({"variants": {"a": {"compresion": "gzip"}}}, 'a: .*Did you mean "compression"'),
        ({"variants": {"a": {"compression": "xz"}}}, 'variants.a.compression: unknown .* "xz"'),
        ({"variants": {"a": {"formats": "tar", "store": "zip"}}}, "variants.a: tar takes no store"),
        ({"variants": {"a": {"short_side": 256}}}, "short_side needs images"),
        ({"variants": {"a": {}}}, "needs an option"),
    ],
)
def test_a_bad_setting_gets_one_line(given, message):
    with pytest.raises(FeedrateError, match=message) as error:
        config.parse(given)
    assert "\n" not in str(error.value)


def test_settings_are_remembered_until_given_again_and_overwrite_never():
    given = {"source": "/a", "limit": 5, "shard_size": "2KB", "overwrite": True}
    given |= {"variants": {"a": {"chunk_size": "4KB"}}, "sweep": {"epochs": 2}, "access": "single"}
    first = config.parse(given)
    remembered = json.loads(json.dumps(first.to_remember()))
    assert dict(config.parse({}, remembered)) == dict(first) | {"overwrite": False}
    assert config.parse({"limit": None}, remembered).limit is None


def test_a_variant_applies_to_the_formats_that_take_its_options():
    variants = {"z": {"compression": "zstd"}, "p": {"images": "png", "formats": "files,zarr"}}
    settings = config.parse({"variants": variants})
    folders = [copy.folder for format in settings.formats for copy in settings.copies(format)]
    assert [name for name in folders if "-" in name] == ["files-p", "zarr-z", "zarr-p", "tiledb-z"]


@pytest.mark.parametrize("name", ["2024_01", "007", "1e5", "true", "a #1", "a: b", "[x]", "{x}"])
def test_a_path_is_taken_as_typed(name):
    assert invocation.typed_paths([], [f"source={name}"]) == {"source": name}


def test_a_path_in_a_config_file_is_taken_as_typed(tmp_path):
    (tmp_path / "c.yaml").write_text("source: 2024_01\nstorage: {a: 010}\nlimit: 5\n")
    assert invocation.read_file(tmp_path / "c.yaml") == {
        "source": "2024_01",
        "storage": {"a": "010"},
        "limit": 5,
    }


def test_json_with_tabs_is_read_and_broken_yaml_is_named(tmp_path):
    (tmp_path / "c.json").write_text('{\n\t"source": "a"\n}')
    assert invocation.typed_paths([tmp_path / "c.json"], []) == {"source": "a"}
    with pytest.raises(FeedrateError, match="config key storage is not valid YAML"):
        invocation.typed_paths([], ["storage={a: [x}"])


def test_a_target_may_follow_the_settings():
    typed = ["-R", "scan", "--config", "source=a", "zarr", "seed=1", "--cores", "2"]
    assert cli.targets_first(typed) == ["zarr", *typed[:4], *typed[5:]]
