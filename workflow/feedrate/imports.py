"""Which files some code is made of, found without running its imports."""

import ast
import os
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from feedrate.durable import checksum

_PACKAGE = Path(__file__).parent
_IMPORTERS = ("import_module", "__import__")


def is_local(path: Path) -> bool:
    """Whether it is the user's to edit: no part of Python, of an installed library or of ours."""
    if {"site-packages", "dist-packages"} & {*path.parts}:
        return False
    return not any(path.is_relative_to(top) for top in (sysconfig.get_path("stdlib"), _PACKAGE))


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """The leading dots and name of all that may be a module, also where a function imports it."""
    try:
        nodes = [*ast.walk(ast.parse(file.read_bytes()))]
    except (SyntaxError, ValueError, OSError):
        return
    for node in nodes:
        match node:
            case ast.Import(names=names):
                yield from ((0, alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                yield level, module or ""
                yield from ((level, f"{module or ''}.{alias.name}".lstrip(".")) for alias in names)
            case ast.Call(
                func=ast.Name(id=called) | ast.Attribute(attr=called),
                args=[ast.Constant(value=str(name)), *_],
            ) if called in _IMPORTERS:
                yield len(name) - len(name.lstrip(".")), name.lstrip(".")


def _files(folder: Path, name: str) -> Iterator[Path]:
    """The module of this dotted name under `folder`, and the packages on the way to it."""
    if not name:
        yield folder / "__init__.py"
    for part in filter(None, name.split(".")):
        yield from (folder / part / "__init__.py", folder / f"{part}.py")
        folder /= part


def with_imports(
    files: Iterable[Path], package: str, home: Path, roots: Sequence[Path]
) -> list[Path]:
    """These files, and all that they import, directly or not, from two kinds of place.

    One is `package`, whose folder is `home`, even if it is installed. The other is `roots`, as
    far as they are local.
    """
    found = [*files]
    for file in found:  # the list grows as imports are found
        for level, name in _imports(file):
            if level:
                paths = [p for up in file.parents[level - 1 : level] for p in _files(up, name)]
            elif package and f"{name}.".startswith(f"{package}."):
                paths = [*_files(home, name.removeprefix(package).lstrip("."))]
            else:
                paths = [path for root in roots for path in _files(root, name)]
                paths = [*filter(is_local, filter(os.path.isfile, paths))]
            found += [path for path in paths if os.path.isfile(path) and path not in found]
    return found


def checksum_of(files: Iterable[Path]) -> str:
    return checksum(b"".join(file.read_bytes() for file in files))
