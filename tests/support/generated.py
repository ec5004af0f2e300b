"""Writes the `loader.py` of a cell, and runs it in a process that cannot import feedrate."""

import io
import signal
import sys
import tempfile
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np

from feedrate.bench import isolation
from feedrate.bench.cells import Cell
from feedrate.bench.trial_config import search_space
from feedrate.dataset.manifest import Manifest
from feedrate.export import ExportedCell, loader_code


def code_of(subject, functions=None, **row):
    """With the settings that the benchmark tries first, unless the subject has others."""
    manifest, offered = Manifest.load(subject.folder), search_space(subject)
    settings = offered.effective(offered.first_guess | subject.settings)
    work = {key: vars(subject)[key] for key in ("loader", "workload", "access", "batch_size")}
    work["device"] = subject.device
    cell = Cell(storage="local", format=manifest.format, tuned=True, **work)
    row = cell.columns() | {"settings": settings, "reason": "", "stage_s": None} | row
    functions = functions or {"function": subject.function or None}
    return loader_code(ExportedCell(row, manifest, 0, vars(subject.view), **functions))


@contextmanager
def _without_feedrate():
    hidden = {name: module for name, module in sys.modules.items() if name.startswith("feedrate")}
    sys.modules.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        sys.modules.update(hidden)


def _with_module(path, function, arguments):
    spec = spec_from_file_location("loader", path)
    sys.modules["loader"] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return function(module.make_loader, *arguments)


def _run(path, alone, function, arguments):
    signal.alarm(120)
    tempfile.tempdir = str(path.parent)
    try:
        with _without_feedrate() if alone else nullcontext():
            return _with_module(path, function, arguments)
    finally:
        signal.alarm(0)


@cache
def _shared_process():
    """A fresh one for each cell would spend most of its time on imports."""
    return ProcessPoolExecutor(1, isolation._context())


def run(subject, path, function, *arguments):
    """`function` gets `make_loader`."""
    path.write_text(code_of(subject))
    return run_file(path, subject.loader != "feedrate", function, *arguments)


def run_file(path, alone, function, *arguments):
    """If it is `alone`, it cannot import feedrate."""
    code, work = path.read_text(), (_run, path, alone, function, arguments)
    # After these a process must not fork, or they need this one's variables.
    if any(name in code for name in ("tiledb", "botocore", "tensorstore", "cassandra")):
        outcome = isolation.isolated(*work, timeout=120)
        assert outcome.status == "ok", outcome.reason
        return outcome.value
    try:
        return _shared_process().submit(*work).result()
    except BrokenExecutor:
        _shared_process.cache_clear()
        raise


def plain(value):
    """A copy that can be pickled, and still tells a tensor from a list."""
    if hasattr(value, "numpy"):
        return value.cpu().numpy().copy()
    if isinstance(value, memoryview):
        return bytes(value)
    if value is None or isinstance(value, str | bytes | int | float | np.ndarray):
        return value
    return [*map(plain, value)]


def assert_equal(found, wanted):
    """Of what `plain` gives, in lists and dicts."""
    assert type(found) is type(wanted)
    if isinstance(wanted, dict):
        assert found.keys() == wanted.keys()
        found, wanted = [found[name] for name in wanted], [*wanted.values()]
    if isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_equal(*pair)
    else:
        assert np.array_equal(found, wanted) if isinstance(wanted, np.ndarray) else found == wanted


def one_pass(loader):
    steps = len(loader)
    batches = [{name: plain(value) for name, value in batch.items()} for batch in [*loader]]
    assert len(batches) == steps
    return batches


def epochs(make_loader, split=None, world_size=2, count=2):
    """The batches, by epoch and rank."""
    loaders = [make_loader(split, rank, world_size) for rank in range(world_size)]
    return [[one_pass(loader) for loader in loaders] for _ in range(count)]


def trained_and_validated(make_loader):
    return epochs(make_loader), one_pass(make_loader("val"))


def interrupted(make_loader):
    """One rank peeks, and the other is new, as after a checkpoint. Then a rank on its own."""
    first, second, alone = make_loader(None, 0, 2), make_loader(None, 1, 2), make_loader()
    one_pass(first)
    next(iter(first))
    second.set_epoch(1)
    next(iter(alone))
    return [one_pass(first), one_pass(second)], [one_pass(alone) for _ in range(3)]


def printed(make_loader, script):
    """By a script that imports `loader`."""
    with redirect_stdout(io.StringIO()) as text:
        exec(script, {"__name__": "__main__"})
    return text.getvalue()
