"""A store for the zarr library in which some keys are at other places."""

from collections.abc import Callable
from typing import Any

from zarr.storage import WrapperStore


class RenamingStore(WrapperStore[Any]):
    def __init__(self, store: Any, place: Callable[[str], str]) -> None:
        super().__init__(store)
        self._place = place

    async def get(self, key: str, *arguments: Any, **options: Any) -> Any:
        return await self._store.get(self._place(key), *arguments, **options)
