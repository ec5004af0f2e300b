"""SPDL leaves storage to its user, and advises an asynchronous client. This one is obstore."""

import io
import os
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import obstore
from botocore.session import get_session
from obstore.store import S3Store

_REQUEST_BYTES = 1 << 23


@cache
def _credentials() -> Any:
    return get_session().get_credentials()


class _Object(io.RawIOBase):
    def __init__(self, reader: Any) -> None:
        self._reader = reader

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._reader.read(min(len(buffer), self._reader.size - self._reader.tell()))
        buffer[: len(data)] = memoryview(data)
        return len(data)


class Bucket:
    def __init__(self, url: str) -> None:
        name, credentials = url.split("/")[2], _credentials()

        def keys() -> Any:
            now = credentials.get_frozen_credentials()
            return {
                "access_key_id": now.access_key,
                "secret_access_key": now.secret_key,
                "token": now.token,
                "expires_at": datetime.now(UTC) + timedelta(minutes=9),
            }

        # obstore by itself knows nothing of ~/.aws.
        options: Any = {"credential_provider": keys} if credentials else {"skip_signature": True}
        if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
            options["endpoint"] = endpoint
        self._store = S3Store(name, client_options={"allow_http": True}, **options)

    async def get(self, url: str) -> memoryview:
        answer = await obstore.get_async(self._store, url.split("/", 3)[3])
        return memoryview(await answer.bytes_async())

    def open(self, url: str) -> Any:
        key = url.split("/", 3)[3]
        reader = obstore.open_reader(self._store, key, buffer_size=_REQUEST_BYTES)
        return io.BufferedReader(_Object(reader), 1 << 16)
