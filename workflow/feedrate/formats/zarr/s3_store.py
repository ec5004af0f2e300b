"""The store through which the zarr library reads S3."""

import asyncio
from typing import Any

from obstore.exceptions import GenericError
from zarr.storage import ObjectStore

_ATTEMPTS = 5
_SOON_S = 1.0  # a slower failure has been through obstore's own retries


class RetryingStore(ObjectStore[Any]):
    """obstore gives up at once on a connection that drops in the middle of a reply's head."""

    async def get(self, *arguments: Any, **options: Any) -> Any:
        clock = asyncio.get_running_loop().time
        for attempt in range(1, _ATTEMPTS):
            start = clock()
            try:
                return await super().get(*arguments, **options)
            except GenericError:
                if clock() - start > _SOON_S * attempt:
                    raise
                await asyncio.sleep(0.05 * 2**attempt)
        return await super().get(*arguments, **options)
