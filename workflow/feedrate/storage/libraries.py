"""The same server and credentials, in the words of the libraries that reach S3 by themselves."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from feedrate.storage.retries import SILENCE_S, attempts
from feedrate.storage.s3path import S3Path


def obstore_for(path: S3Path) -> Any:
    from obstore.store import S3Store

    server, at = path.server, path.server.address

    def keys() -> Any:
        now, soon = server.frozen(), datetime.now(UTC) + timedelta(minutes=9)
        found = {"access_key_id": now.access_key, "secret_access_key": now.secret_key}
        return found | {"token": now.token, "expires_at": soon}

    options: Any = {"credential_provider": keys} if server.credentials else {"skip_signature": True}
    client: Any = {"allow_http": True, "read_timeout": f"{SILENCE_S}s", "timeout": "10m"}
    if server.ca_bundle and at.scheme == "https":
        client["root_certificate"] = Path(server.ca_bundle).read_bytes()
    backoff = {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=5)}
    retry: Any = {
        "max_retries": attempts(),
        "retry_timeout": timedelta(seconds=60),
        "backoff": backoff | {"base": 2},
    }
    return S3Store(
        path.bucket,
        prefix=path.key or None,
        endpoint=at.endpoint,
        region=at.region,
        client_options=client,
        retry_config=retry,
        **options,
    )


def tiledb_config(path: S3Path) -> dict[str, str]:
    """With the keys as they are now. When it changes, an array must be opened again.

    TileDB's own search for keys differs from botocore's: it ignores a profile's `role_arn`.
    """
    server, at = path.server, path.server.address
    values = {
        "region": at.region,
        "scheme": at.scheme,
        "max_parallel_ops": "32",
        "connect_max_tries": str(attempts()),
        "request_timeout_ms": str(1000 * SILENCE_S),
        "use_virtual_addressing": str(at.base == "/").lower(),
        "endpoint_override": urlsplit(at.endpoint).netloc,
    }
    if keys := server.frozen():
        values |= {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
        values["aws_session_token"] = keys.token or ""
    else:
        values["no_sign_request"] = "true"
    trust = {"ssl.ca_file": server.ca_bundle} if server.ca_bundle else {}
    return {f"vfs.s3.{name}": value for name, value in values.items()} | trust


def export_server(path: S3Path) -> None:
    """For plugins, whose libraries may take a server only from the environment."""
    at = path.server.address
    os.environ["AWS_REGION"] = os.environ["AWS_DEFAULT_REGION"] = at.region
    if not at.amazons:
        os.environ["AWS_ENDPOINT_URL"] = at.endpoint
