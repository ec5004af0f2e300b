"""SPDL leaves storage to its user, and advises an asynchronous client. This one is obstore."""

import io
import os
from typing import Any

import obstore
from obstore.store import S3Store

from feedrate.peers.credentials import obstore_options

_CHUNK = 1 << 20


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Any) -> None:
        self._chunks, self._rest = iter(chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


class Bucket:
    def __init__(self, url: str) -> None:
        name, options = url.split("/")[2], obstore_options()
        if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
            options["endpoint"] = endpoint
        # A shard streams only as fast as it is used, and the usual 30 s covers a whole answer.
        client: Any = {"allow_http": True, "timeout": "24h", "read_timeout": "60s"}
        self._store = S3Store(name, client_options=client, **options)

    async def get(self, url: str) -> memoryview:
        answer = await obstore.get_async(self._store, url.split("/", 3)[3])
        return memoryview(await answer.bytes_async())

    def open(self, url: str) -> Any:
        answer = obstore.get(self._store, url.split("/", 3)[3])
        return io.BufferedReader(_Stream(answer.stream(_CHUNK)), 1 << 16)
