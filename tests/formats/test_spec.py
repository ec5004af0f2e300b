"""What the registry says about each format."""

import sys

from feedrate.formats import default_formats, format_names, spec_of
from running import command


def test_getting_any_spec_imports_no_library_and_no_plugin(tmp_path):
    code = (
        "import sys; from feedrate.formats import format_names, spec_of; "
        "[*map(spec_of, format_names())]; print(*sys.modules)"
    )
    loaded = command(sys.executable, "-c", code, cwd=tmp_path, check=True).text.split()
    assert "feedrate.formats.tiledb" in loaded
    assert not {"pyarrow", "zarr", "tiledb", "numcodecs", "torch", "feedrate.peers"} & {*loaded}


def test_each_spec_has_its_name_and_each_role_one_format():
    specs = [*map(spec_of, format_names())]
    assert [spec.name for spec in specs] == format_names()
    assert default_formats() == ["files", "tar", "tfrecord", "recordio", "zarr", "tiledb"]
    assert [spec.name for spec in specs if spec.baseline] == ["files"]
    assert [spec.name for spec in specs if spec.users_shards] == ["existing"]
    assert all(bool(spec.plugin) != bool(spec.read_shard) for spec in specs)


def test_a_plugins_title_comes_from_its_module():
    assert (spec_of("tar").title, spec_of("lmdb").title) == ("WebDataset tar", "LMDB")
