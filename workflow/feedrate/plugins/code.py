"""Which files a plugin is made of, found without running its imports."""

import ast
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType


def _imports(file: Path, package: str) -> Iterator[str]:
    """Every name that may be a module, also where a function imports it."""
    try:
        nodes = [*ast.walk(ast.parse(file.read_bytes()))]
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + 1:
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def files_of(module: ModuleType) -> list[Path]:
    """Its own file or package, and all that it imports from the package that holds it."""
    own = Path(str(module.__file__))
    is_package = own.name == "__init__.py"
    files = sorted(own.parent.rglob("*.py")) if is_package else [own]
    if not (holder := module.__name__.rpartition(".")[0]):
        return files
    folder = own.parents[is_package]
    for file in files:  # which grows
        package = ".".join([holder, *file.parent.relative_to(folder).parts])
        for name in _imports(file, package):
            if f"{name}.".startswith(f"{holder}."):
                path = folder.joinpath(*name.removeprefix(holder).split("."))
                forms = (path / "__init__.py", *[path.with_suffix(".py")] * (path != folder))
                files += [form for form in forms if form.is_file() and form not in files]
    return files
