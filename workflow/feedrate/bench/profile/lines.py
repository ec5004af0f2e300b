"""Times each line of some packages, in every thread and worker, whenever it is imported."""

import gc
import linecache
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from types import CellType, CodeType, FunctionType
from typing import Any

from feedrate import usercode
from feedrate.bench.profile import driving
from feedrate.bench.profile.driving import collecting
from feedrate.bench.trial_config import TrialConfig
from feedrate.errors import Unsupported, quoted

Places = dict[str, str]  # the module that each folder or file is
Line = tuple[str, int, str, int]  # the file, the function's first line, its name, and the line
Timings = dict[Line, tuple[int, float]]  # hits and seconds


def _places(name: str) -> list[str]:
    try:
        spec = find_spec(name)
    except ImportError:
        spec = None
    if not spec:
        raise Unsupported(
            f"config key profile.packages: no module {quoted(name)} is installed. "
            "Give the name that you import, such as PIL for Pillow."
        )
    if folders := spec.submodule_search_locations:
        return [os.path.join(folder, "") for folder in folders]
    if not (spec.origin or "").endswith(".py"):
        raise Unsupported(
            f"config key profile.packages: {quoted(name)} is compiled, and has no lines to time."
        )
    return [spec.origin or ""]


def locate(packages: Sequence[str], function: str) -> Places:
    """The user's function is always among them."""
    found = {}
    if function:
        usercode.load(function)  # which makes its neighbours importable
        file = usercode.file_of(usercode.locate(function))
        found[str(file)] = file.stem
    sys.path.append(os.getcwd())
    return found | {place: name for name in packages for place in _places(name)}


class _Lines:
    def __init__(self, places: Places) -> None:
        from line_profiler import LineProfiler

        self._places = tuple(places)
        self._profiler: Any = LineProfiler()
        self._known: dict[int, tuple[CodeType, CodeType]] = {}  # kept, so that no id is used again
        self._inherited: Timings = {}

    def _watched(self, code: CodeType) -> CodeType:
        """The profiler knows only its own copy of a function's code, and not the code inside it."""
        if id(code) not in self._known:
            inner = (self._watched(c) if isinstance(c, CodeType) else c for c in code.co_consts)
            cells = tuple(CellType() for _ in code.co_freevars)
            function = FunctionType(code.replace(co_consts=tuple(inner)), {}, closure=cells)
            if not code.co_name.startswith("<"):  # a comprehension counts on its line
                self._profiler.add_function(function)
            self._known[id(code)] = code, function.__code__
        return self._known[id(code)][1]

    def start(self) -> None:
        gc.unfreeze()  # or it would not list what was preloaded
        for item in gc.get_objects():
            if type(item) is FunctionType and item.__code__.co_filename.startswith(self._places):
                item.__code__ = self._watched(item.__code__)
        loader: Any = SourceFileLoader
        compiled = loader.get_code

        def get_code(*arguments: Any) -> Any:
            code = compiled(*arguments)
            return self._watched(code) if code.co_filename.startswith(self._places) else code

        def in_a_thread(*_: Any) -> None:
            sys.setprofile(None)
            self._profiler.enable()

        loader.get_code = get_code
        threading.setprofile(in_a_thread)
        self._profiler.enable()

    def _timings(self) -> Timings:
        stats = self._profiler.get_stats()
        return {
            (*function, line): (hits, ticks * stats.unit)
            for function, lines in stats.timings.items()
            for line, hits, ticks in lines
        }

    def forked(self) -> None:
        self._inherited = self._timings()

    def notes(self) -> list[tuple[Line, int, float]]:
        self._profiler.disable()
        both = (
            (key, own, self._inherited.get(key, (0, 0))) for key, own in self._timings().items()
        )
        return [(key, own[0] - old[0], own[1] - old[1]) for key, own, old in both if own != old]


def record(config: TrialConfig, seconds: float, places: Places) -> Timings:
    lines = _Lines(places)
    with collecting(lines.notes, lines.forked) as notes:
        lines.start()
        with driving.endless(config) as stream:
            next(stream)
            done = driving.after(seconds)
            while not done():
                next(stream)
    return added([{tuple(key): (hits, s) for key, hits, s in own} for own in notes.values()])


def added(parts: Sequence[Timings]) -> Timings:
    total: Timings = {}
    for part in parts:
        for key, (hits, seconds) in part.items():
            before = total.get(key, (0, 0.0))
            total[key] = before[0] + hits, before[1] + seconds
    return total


def _module(file: str, places: Places) -> str:
    place = max((place for place in places if file.startswith(place)), key=len)
    inner = file.removeprefix(place).removesuffix(".py").split(os.sep)
    return ".".join(name for name in (places[place], *inner) if name not in ("", "__init__"))


def silent(timings: Timings, places: Places) -> list[str]:
    """The packages of which no line ran."""
    files = {key[0] for key in timings}
    ran = {name for place, name in places.items() if any(f.startswith(place) for f in files)}
    return [name for name in dict.fromkeys(places.values()) if name not in ran]


def _listing(file: str, first: int, lines: dict[int, tuple[int, float]]) -> Iterator[str]:
    total = sum(seconds for _, seconds in lines.values()) or 1
    yield f"{'line':>6} {'hits':>10} {'ms':>10} {'µs/hit':>10} {'share':>6}"
    for number in range(first, max(lines) + 1):
        figures = ""
        if number in lines:
            hits, s = lines[number]
            figures = f"{hits:>10,} {1e3 * s:>10,.2f} {1e6 * s / hits:>10,.1f} {s / total:>6.0%}"
        yield f"{number:>6} {figures:<39}  {linecache.getline(file, number)}".rstrip()


def as_text(timings: Timings, places: Places) -> str:
    """The functions that ran, the costliest first: a list of them, and then their lines."""
    functions = defaultdict[tuple[str, int, str], dict[int, tuple[int, float]]](dict)
    for (file, first, name, line), figures in timings.items():
        functions[file, first, name][line] = figures
    totals = {key: sum(seconds for _, seconds in own.values()) for key, own in functions.items()}
    head = [
        f"Lines of {', '.join(dict.fromkeys(places.values()))}, over all threads and workers.",
        "A line's time includes the calls that it makes, their waiting, and the profiler's cost.",
        "",
    ]
    body = []
    for file, first, name in sorted(totals, key=totals.__getitem__, reverse=True):
        title, ms = f"{_module(file, places)}: {name}", 1e3 * totals[file, first, name]
        head.append(f"{ms:>12,.2f} ms  {title}")
        body += ["", f"{title}, {ms:,.2f} ms", f"{file}:{first}"]
        body += _listing(file, first, functions[file, first, name])
    return "\n".join([*head, *body, ""])
