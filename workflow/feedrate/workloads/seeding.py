"""Seeds the random generators that a user's function draws from."""

import gc
import random
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_MOST_VISITED, _MOST_ITEMS = 100_000, 1000  # a function may refer to a large table
_LIBRARIES = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _referents(value: Any) -> list[Any]:
    """What the object holds. Of the user's own code, also the global names that it uses."""
    if isinstance(value, FunctionType):
        held = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        if value.__code__.co_filename.startswith(_LIBRARIES):
            return held
        names = [*_names(value.__code__)]
        used = [value.__globals__.get(name) for name in names]
        modules = [vars(module) for module in used if isinstance(module, ModuleType)]
        return held + used + [module.get(name) for module in modules for name in names]
    if isinstance(value, type):
        file = getattr(sys.modules.get(value.__module__), "__file__", None)
        is_users = not file.startswith(_LIBRARIES) if file else value.__module__ == "__main__"
        return [*vars(value).values(), *value.__bases__] if is_users else []
    if isinstance(value, list | tuple | set | dict) and len(value) > _MOST_ITEMS:
        return [*islice(value.values() if isinstance(value, dict) else value, 10)]
    return [] if isinstance(value, ModuleType) else gc.get_referents(value)


class Generators:
    """The global ones of Python, NumPy and torch, and those that the function holds itself.

    Each worker process has a copy of the latter, so all would draw the same in every epoch.
    """

    def __init__(self, function: Any) -> None:
        import torch  # not at the top, as the scan's thumbnails come through this package

        self._torch, self._own = torch.default_generator, list[Any]()
        kinds = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
        seen, queue = {id(function): function}, deque([function])
        while queue and len(seen) < _MOST_VISITED:
            if issubclass(type(value := queue.popleft()), kinds):
                self._own += [] if isinstance(value, random.SystemRandom) else [value]
                continue
            for held in _referents(value):
                if not issubclass(type(held), str | bytes | int | float) and id(held) not in seen:
                    queue.append(seen.setdefault(id(held), held))

    def seed(self, source: Callable[[], float]) -> None:
        """Each gets another seed, as all three libraries would make the same bits of one."""

        def draw() -> int:
            return int(source() * 2**32)

        random.seed(draw())
        np.random.seed(draw())
        self._torch.manual_seed(draw())
        for generator in self._own:
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(draw()).state
            else:
                getattr(generator, "manual_seed", generator.seed)(draw())

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """For a function that runs in the training loop's own thread."""
        own = (random, np.random, self._torch, *self._own)
        restorers = [*map(_restorer, own)]
        try:
            yield
        finally:
            for restore in restorers:
                restore()


def _restorer(generator: Any) -> Callable[[], object]:
    """It brings back the state that the generator has now."""
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())
