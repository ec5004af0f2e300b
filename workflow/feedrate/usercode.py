"""Finds and loads a function that the user names as `module:function` or `file.py:function`."""

import os
import re
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from feedrate.durable import fingerprint
from feedrate.errors import FeedrateError, describe, log_traceback, quoted

_FORM = re.compile(r"(.+\.py|[^\W\d][\w.]*):([^\W\d][\w.]*)")


def is_named_like_one(text: str) -> bool:
    return bool(_FORM.fullmatch(text))


def _file_of(module: str) -> str | None:
    """Without running any of it."""
    folders, spec = [os.getcwd(), *sys.path], None
    for name in module.split("."):
        if not (spec := PathFinder.find_spec(name, folders)):
            return None
        folders = [*(spec.submodule_search_locations or ())]
    return spec.origin if spec else None


def locate(text: str) -> str:
    """The same function as `/absolute/file.py:function`, which holds in any folder."""
    if not (match := _FORM.fullmatch(text.strip())):
        raise FeedrateError(f"{quoted(text)} is not module:function or file.py:function")
    where, name = match.groups()
    file = os.path.expanduser(where) if where.endswith(".py") else _file_of(where)
    if not file:
        raise FeedrateError(f"no module {quoted(where)} is in {quoted(Path.cwd())} or installed")
    return f"{os.path.abspath(file)}:{name}"


def file_of(located: str) -> Path:
    return Path(located.rpartition(":")[0])


def _import(file: Path) -> Any:
    """As part of its package, so that its own imports work."""
    names, folder = [file.stem] * (file.stem != "__init__"), file.parent
    while (folder / "__init__.py").exists():
        names, folder = [folder.name, *names], folder.parent
    sys.path += [place for place in (str(folder), os.getcwd()) if place not in sys.path]
    name = ".".join(names)
    if all(map(str.isidentifier, names)) and _file_of(name) == str(file):
        known = sys.modules.get(name)
        if not known or getattr(known, "__file__", None) == str(file):
            return import_module(name)
    # Its name is taken, as by an installed `datasets`.
    if (name := f"feedrate_user_{fingerprint(file)}") not in sys.modules:
        spec = spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load(text: str) -> Callable[..., Any]:
    file, _, name = locate(text).rpartition(":")
    try:
        module = _import(Path(file))
    except (Exception, SystemExit) as error:
        log_traceback()
        raise FeedrateError(f"cannot import {quoted(file)}: {describe(error)}") from None
    function: Any = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if not callable(function):
        raise FeedrateError(f"{quoted(file)} has no function {quoted(name)}.")
    return function
