"""Finds the objects that a workload's `transform` stands for."""

import inspect
from contextlib import suppress
from typing import Any

from feedrate.errors import FeedrateError, describe
from feedrate.usercode import load_attribute
from feedrate.workloads.transforms.named import is_recipe, named_recipe


def _takes_nothing(function: Any) -> bool:
    with suppress(TypeError, ValueError):
        return not inspect.signature(function).parameters
    return False


def transform_object(given: Any, size: int, train: bool) -> Any:
    """A transform, or a list of them. A function with no arguments is asked for it."""
    if is_recipe(given):
        return named_recipe(given, size, train)
    found = load_attribute(given) if isinstance(given, str) else given
    if callable(found) and _takes_nothing(found):
        try:
            found = found()
        except Exception as error:
            raise FeedrateError(f"cannot make the transform {given}: {describe(error)}") from error
    if not (views := each_view(found)) or not all(map(callable, views)):
        raise FeedrateError(
            f"the transform must be callable, or a list of such, but is {found!r:.60}"
        )
    return found


def each_view(transform: Any) -> list[Any]:
    return [*transform] if isinstance(transform, list | tuple) else [transform]


def takes_targets(transform: Any) -> bool:
    """Whether it can be given a mask and boxes beside the picture, as all of torchvision's v2."""
    from torchvision.transforms.v2 import Transform

    return all(isinstance(view, Transform) for view in each_view(transform))
