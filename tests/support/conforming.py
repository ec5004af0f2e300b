"""Runs plugins as the benchmark does. It also installs those that only tests have."""

import os
import re
import sys
from dataclasses import replace

import pytest

import making
from feedrate.bench import entry, plugin_hosts
from feedrate.bench.trial_config import TrialConfig, search_space
from feedrate.errors import Unsupported
from feedrate.plugins import environments, registry

EXAMPLE = "sqlite"


def example(language):
    """From the manual."""
    manual = (making.ROOT / "docs/extending.md").read_text()
    return re.search(rf"```{language}\n(.*?)```", manual, re.DOTALL)[1]


def install(folder, monkeypatch, name, code, kind=registry.FORMAT):
    """What pip would leave, where this process and those that it starts find it."""
    module, points = f"feedrate_{name}", f"[feedrate.{kind}s]\n{name} = feedrate_{name}\n"
    files = {
        f"{module}.py": code,
        f"{module}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n",
        f"{module}-1.dist-info/entry_points.txt": points,
    }
    making.write_files(folder, {path: text.encode() for path, text in files.items()})
    monkeypatch.syspath_prepend(folder)
    sys.modules.pop(module, None)
    paths = filter(None, (str(folder), os.environ.get("PYTHONPATH")))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    monkeypatch.setitem(registry.plugins(), name, registry.Plugin(name, kind, module))
    return registry.plugin(name)


def installed(name):
    if obstacle := environments.obstacle(plugin := registry.plugin(name)):
        pytest.skip(obstacle)
    return plugin


def formats_of(plugin):
    return [plugin.name] if plugin.kind == registry.FORMAT else plugin.module.FORMATS


def converted(table, format, out, **options):
    """None if the format refuses the data."""
    try:
        return making.convert(table, format, out, **options)
    except Unsupported as refusal:
        assert str(refusal)
        return None


def subject(folder, plugin, workload, batch_size=8, cores=2, **options):
    return TrialConfig(folder, plugin.name, workload, batch_size, 0, cores, **options)


def _with_tests(function, *arguments, **options):
    """The other environment must find the functions of tests."""
    with pytest.MonkeyPatch.context() as patch:
        for folder in ("", "scripts", "tests", "tests/support"):
            patch.setenv("PYTHONPATH", str(making.ROOT / folder), prepend=os.pathsep)
        return function(*arguments, **options)


def run(function, one, *arguments):
    return _with_tests(plugin_hosts.isolated, function, one, *arguments, timeout=120)


def call(plugin, function, *arguments):
    """`function(plugin, *arguments)`, in the plugin's environment."""
    return _with_tests(environments.call, plugin, function, *arguments)


def _check(one):
    offered = search_space(one)
    return entry.check(replace(one, settings=offered.effective(offered.first_guess | one.settings)))


def check(one):
    """The delivery check, with the first guess for each setting that is not given."""
    return run(_check, one)
