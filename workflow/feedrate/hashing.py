"""xxhash, which `feedrate.Loader` must be able to do without. Its absence shows when it is used."""

from collections.abc import Callable
from typing import Any, NoReturn

__all__ = ["xxhash"]


class _Absent:
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        def fail(*_: Any) -> NoReturn:
            raise ModuleNotFoundError("checksums need xxhash: pip install xxhash", name="xxhash")

        return fail


try:
    import xxhash
except ModuleNotFoundError:
    xxhash = _Absent()  # type: ignore[assignment]
