"""An edit to any part of a plugin makes its results stale, and an edit beside it does not."""

import sys

import pytest

from feedrate.plugins import environments, registry
from feedrate.plugins.environments import files_of


@pytest.mark.parametrize("home", ["shop/own.py", "shop/own/__init__.py"])
@pytest.mark.parametrize(
    "line",
    [
        "import shop.near",
        "from shop import near",
        "from shop.near import x",
        "from {up} import near",
    ],
)
def test_the_state_follows_the_imports(tmp_path, monkeypatch, home, line):
    line = line.format(up="." * home.count("/"))
    files = {
        home: f"write = read = None\ndef loader():\n    {line}\n    from ..... import nothing\n",
        "shop/__init__.py": "",
        "shop/near.py": "from .deep.far import y\nimport shopping\n",
        "shop/deep/far.py": "from .. import near, broken\n",
        "shop/broken.py": "(",
        "shop/unused.py": "",
        "shopping.py": "",
        "shopper.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    plugin = registry.Plugin("own", registry.FORMAT, "shop.own")

    def matters(name):
        before = environments.state(plugin)
        (tmp_path / name).write_text(f"{files[name]}# edited\n")
        return environments.state(plugin) != before

    try:
        assert all(map(matters, [home, "shop/near.py", "shop/deep/far.py", "shop/broken.py"]))
        assert matters("shopping.py")
        assert not any(map(matters, ["shop/unused.py", "shopper.py"]))
    finally:
        del sys.modules["shop"], sys.modules["shop.own"]


def test_a_peer_is_made_of_the_shared_modules_and_of_no_other_peer():
    names = {file.name for file in files_of(registry.plugin("litdata").module)}
    assert names == {"litdata.py", "flat.py", "columns.py", "__init__.py"}
