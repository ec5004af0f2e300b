"""The same server and credentials, in the words of the libraries that reach S3 by themselves."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from feedrate.storage import retries
from feedrate.storage.s3path import S3Path


def obstore_for(path: S3Path) -> Any:
    from obstore.store import S3Store

    server = path.server

    def keys() -> Any:
        now, soon = server.frozen(), datetime.now(UTC) + timedelta(minutes=9)
        found = {"access_key_id": now.access_key, "secret_access_key": now.secret_key}
        return found | {"token": now.token, "expires_at": soon}

    options: dict[str, Any] = (
        {} if path.server.address.amazons else {"endpoint": server.address.endpoint}
    )
    options |= {"credential_provider": keys} if server.credentials else {"skip_signature": True}
    client: Any = {"allow_http": True, "read_timeout": f"{retries.SILENCE_S}s", "timeout": "10m"}
    if server.ca_bundle and server.address.scheme == "https":
        client["root_certificate"] = Path(server.ca_bundle).read_bytes()
    backoff = {"init_backoff": timedelta(seconds=0.05), "max_backoff": timedelta(seconds=5)}
    retry: Any = {
        "max_retries": retries.attempts(),
        "retry_timeout": timedelta(seconds=60),
        "backoff": backoff | {"base": 2},
    }
    return S3Store(
        path.bucket,
        prefix=path.key or None,
        region=server.address.region,
        client_options=client,
        retry_config=retry,
        **options,
    )


def tiledb_config(path: S3Path) -> dict[str, str]:
    server = path.server
    values = {
        "region": server.address.region,
        "max_parallel_ops": "32",
        "connect_max_tries": str(retries.attempts()),
        "request_timeout_ms": str(1000 * retries.SILENCE_S),
    }
    if not path.server.address.amazons:
        url = urlsplit(server.address.endpoint)
        values |= {"endpoint_override": url.netloc, "scheme": url.scheme}
        values["use_virtual_addressing"] = str(server.address.base == "/").lower()
    if server.credentials is None:
        values["no_sign_request"] = "true"
    elif not hasattr(server.credentials, "refresh_needed"):  # else TileDB must renew its own
        keys = server.frozen()
        values |= {"aws_access_key_id": keys.access_key, "aws_secret_access_key": keys.secret_key}
        values["aws_session_token"] = keys.token or ""
    trust = {"ssl.ca_file": server.ca_bundle} if server.ca_bundle else {}
    return {f"vfs.s3.{name}": value for name, value in values.items()} | trust


def export_server(path: S3Path) -> None:
    """DALI, for one, takes a server only from the environment, and not from `~/.aws/config`."""
    os.environ["AWS_DEFAULT_REGION"] = path.server.address.region
    if not path.server.address.amazons:
        os.environ["AWS_ENDPOINT_URL"] = path.server.address.endpoint
