"""Finds and loads a function that the user names as `module:function` or `file.py:function`."""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from itertools import takewhile
from pathlib import Path
from typing import Any

from feedrate.errors import FeedrateError, describe, log_traceback, quoted
from feedrate.imports import checksum_of, is_local, with_imports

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


def _packages(file: Path) -> list[Path]:
    """The folders of the packages that hold it, from the outermost."""
    return [*takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents)][::-1]


def code_checksum(file: Path) -> str:
    """Changes with an edit to the file, to its package, or to a local module that it imports."""
    if not file.is_file():
        return ""
    packages = _packages(file)
    top = packages[0] if packages else file
    roots = [top.parent, file.parent, Path.cwd(), *(Path(entry).absolute() for entry in sys.path)]
    files = dict.fromkeys([file, *(package / "__init__.py" for package in packages)])
    name = top.name if packages else ""
    return checksum_of(with_imports(files, name, top, [*dict.fromkeys(roots)]))


def loaded_files() -> list[Path]:
    """The local modules that this process has imported, however it came by their names."""
    paths = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    files = (Path(path).absolute() for path in paths if isinstance(path, str))
    return [file for file in files if is_local(file) and file.is_file()]


def _import(file: Path) -> Any:
    """As part of its package, so that its own imports work."""
    packages = _packages(file)
    folder = (packages[0] if packages else file).parent
    names = [package.name for package in packages] + [file.stem] * (file.stem != "__init__")
    sys.path += [place for place in (str(folder), os.getcwd()) if place not in sys.path]
    name = ".".join(names)
    if all(map(str.isidentifier, names)) and _file_of(name) == str(file):
        known = sys.modules.get(name)
        if not known or getattr(known, "__file__", None) == str(file):
            return import_module(name)
    # Its name is taken, as by an installed `datasets`.
    if (name := f"feedrate_user_{hashlib.sha256(bytes(file)).hexdigest()[:16]}") not in sys.modules:
        spec = spec_from_file_location(name, file)
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def load_attribute(text: str) -> Any:
    file, _, name = locate(text).rpartition(":")
    try:
        module = _import(Path(file))
    except (Exception, SystemExit) as error:
        log_traceback()
        raise FeedrateError(f"cannot import {quoted(file)}: {describe(error)}") from None
    found = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
    if found is None:
        raise FeedrateError(f"{quoted(file)} has no function or object {quoted(name)}.")
    return found


def load(text: str) -> Callable[..., Any]:
    if not callable(function := load_attribute(text)):
        file, _, name = locate(text).rpartition(":")
        raise FeedrateError(f"{quoted(file)} has no function {quoted(name)}.")
    return function
