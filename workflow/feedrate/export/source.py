"""Copies definitions out of this package, with all that they use, into one module.

The code that is copied must name what it imports from feedrate, with no alias and no module
between, and no two definitions that meet in one file may have the same name.
"""

import ast
import symtable
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

_PACKAGES = Path(__file__).parents[2]


class Name(NamedTuple):
    module: str
    name: str  # "" for the module itself


def _is_ours(module: str | None) -> bool:
    return (module or "").partition(".")[0] == "feedrate"


@dataclass(frozen=True)
class _Statement:
    text: str  # with the comments above it, and without imports from feedrate
    defines: frozenset[str]
    uses: frozenset[str]


@dataclass
class _Module:
    path: str
    statements: list[_Statement] = field(default_factory=list)
    imports: dict[str, Name] = field(default_factory=dict)  # by the name that each binds


def _globals_used(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced())
    for child in table.get_children():
        yield from _globals_used(child)


def _statement(node: ast.stmt, lines: list[str]) -> _Statement:
    first = min(own.lineno for own in (node, *getattr(node, "decorator_list", ())))
    while lines[first - 2].startswith("#"):
        first -= 1
    dropped: set[int] = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.ImportFrom) and _is_ours(inner.module):
            end = inner.end_lineno or inner.lineno
            dropped.update(range(inner.lineno, end + (1 if lines[end] else 2)))
    numbers = range(first, (node.end_lineno or first) + 1)
    text = "\n".join(lines[number - 1] for number in numbers if number not in dropped)
    table = symtable.symtable(text, "<export>", "exec")
    defines = (symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned())
    return _Statement(text, frozenset(defines), frozenset(_globals_used(table)))


def _bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Name]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, Name(node.module or "", alias.name)
        else:
            yield alias.asname or alias.name.partition(".")[0], Name(alias.name, "")


@cache
def _module(name: str) -> _Module:
    base = _PACKAGES / name.replace(".", "/")
    path = base / "__init__.py" if base.is_dir() else base.with_suffix(".py")
    text, module = path.read_text("utf-8"), _Module(path.relative_to(_PACKAGES).as_posix())
    tree, lines = ast.parse(text), text.split("\n")
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and _is_ours(node.module):
            module.imports.update(_bindings(node))
    for node in tree.body[1:]:  # after the docstring
        if isinstance(node, ast.Import | ast.ImportFrom):
            module.imports.update(_bindings(node))
        elif not isinstance(node, ast.If):  # which holds imports for the type checker
            module.statements.append(_statement(node, lines))
    return module


class Source:
    """`taken` are the names that the rest of the file defines."""

    def __init__(self, roots: Iterable[Name], taken: Iterable[str]) -> None:
        self._origins: dict[str, object] = dict.fromkeys(taken, "loader.py")
        self._libraries: dict[str, Name] = {}
        self._kept: defaultdict[str, set[_Statement]] = defaultdict(set)
        self._needs: defaultdict[str, dict[str, None]] = defaultdict(dict)  # modules, by module
        self._roots = [self._add(root.name or root.module, root) for root in roots]

    def _claim(self, name: str, origin: object) -> None:
        if self._origins.setdefault(name, origin) != origin:
            raise RuntimeError(f"{name} is both {self._origins[name]} and {origin}")

    def _add(self, bound: str, target: Name) -> str | None:
        """Gives the module of ours that defines it."""
        if not _is_ours(target.module) or not target.name:
            self._claim(bound, target)
            self._libraries[bound] = target
            return None
        module = _module(target.module)
        if bound != target.name:
            raise RuntimeError(f"{target} is imported as {bound}")
        if bound in module.imports:
            return self._add(bound, module.imports[bound])
        if not (own := [s for s in module.statements if bound in s.defines]):
            raise RuntimeError(f"{target} is no definition")
        self._claim(bound, target)
        for statement in (*own, *(s for s in module.statements if not s.defines)):
            self._keep(target.module, statement)
        return target.module

    def _keep(self, name: str, statement: _Statement) -> None:
        if statement in self._kept[name]:
            return
        self._kept[name].add(statement)
        module = _module(name)
        for used in sorted(statement.uses | statement.defines):
            known = used in module.imports or any(used in s.defines for s in module.statements)
            if known and (home := self._add(used, Name(name, used))):
                self._needs[name][home] = None

    def imports(self) -> str:
        """The standard library's, and then the others."""
        groups: list[list[str]] = [[], []]
        names: defaultdict[str, list[str]] = defaultdict(list)
        for bound, (module, name) in sorted(self._libraries.items(), key=lambda item: item[1]):
            alias = "" if bound == (name or module.partition(".")[0]) else f" as {bound}"
            if name:
                names[module].append(name + alias)
            else:
                groups[_is_installed(module)].append(f"import {module}{alias}")
        for module, own in names.items():
            groups[_is_installed(module)].append(f"from {module} import {', '.join(own)}")
        return "\n\n".join("\n".join(lines) for lines in groups if lines)

    def definitions(self) -> str:
        """Each module's after those that it uses."""
        ordered: dict[str, None] = {}

        def visit(name: str, open_ones: tuple[str, ...]) -> None:
            if name not in ordered and name not in open_ones:
                for needed in self._needs[name]:
                    visit(needed, (*open_ones, name))
                ordered[name] = None

        for root in filter(None, self._roots):
            visit(root, ())
        return "\n\n\n".join(map(self._section, ordered))

    def _section(self, name: str) -> str:
        module = _module(name)
        text, after_block = f"# From {module.path}", True
        for statement in filter(self._kept[name].__contains__, module.statements):
            is_block = isinstance(ast.parse(statement.text).body[0], ast.FunctionDef | ast.ClassDef)
            text += "\n\n\n" if is_block or after_block else "\n"
            text, after_block = text + statement.text, is_block
        return text


def _is_installed(module: str) -> bool:
    return module.partition(".")[0] not in sys.stdlib_module_names
