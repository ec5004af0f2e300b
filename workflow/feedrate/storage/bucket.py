"""A bucket's server, region and credentials, as botocore finds them in the usual AWS settings."""

import os
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from feedrate.errors import StorageError, keep_secret, quoted
from feedrate.storage import retries
from feedrate.storage.s3path import S3Path

_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE")
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_buckets: dict[tuple[str | None, ...], "Bucket"] = {}
_lock = threading.RLock()


class Address(NamedTuple):
    region: str
    endpoint: str
    scheme: str
    host: str
    base: str  # the path before a key

    @property
    def amazons(self) -> bool:
        return (urlsplit(self.endpoint).hostname or "").endswith(".amazonaws.com")


class Bucket:
    """Threads and forked processes can share it."""

    def __init__(self, name: str) -> None:
        self.name, self._session = name, botocore.session.get_session()
        self.credentials = self._session.get_credentials()
        bundle = self._session.get_config_variable("ca_bundle")
        self.ca_bundle: str | None = bundle or os.environ.get("REQUESTS_CA_BUNDLE")
        self.frozen()
        self._clients: dict[tuple[int, str, bool], Any] = {}
        self.move(os.environ.get("AWS_REGION") or self._session.get_config_variable("region"))

    def move(self, region: str | None) -> None:
        client = self._client(region := region or "us-east-1")
        # botocore knows whether the bucket goes in the host's name or in the path.
        url = urlsplit(
            client.generate_presigned_url("get_object", {"Bucket": self.name, "Key": "k"})
        )
        where = (url.scheme, url.netloc.rpartition("@")[2], url.path.removesuffix("k"))
        self.address = Address(region, client.meta.endpoint_url, *where)

    @property
    def host(self) -> str:
        return self.address.host

    def _client(self, region: str, patient: bool = False) -> Any:
        """A forked process must not share its parent's connections."""
        with _lock:
            if (key := (os.getpid(), region, patient)) not in self._clients:
                config = Config(
                    signature_version=UNSIGNED if self.credentials is None else "s3v4",
                    retries={"total_max_attempts": 1},
                    connect_timeout=retries.CONNECT_S,
                    read_timeout=retries.SILENCE_S * (3 if patient else 1),
                    max_pool_connections=64,
                    # Not every S3 server takes the newer checksums, and we read all back anyway.
                    request_checksum_calculation="when_required",
                )
                self._clients[key] = self._session.create_client("s3", region, config=config)
            return self._clients[key]

    def frozen(self) -> Any:
        """The keys as they are now, or None. Temporary ones are renewed here."""
        try:
            keys = self.credentials and self.credentials.get_frozen_credentials()
        except (exceptions.BotoCoreError, exceptions.ClientError, RuntimeError) as error:
            raise StorageError(f"AWS credentials cannot be had: {_summary(error)}") from None
        if keys:
            keep_secret(*(values := (keys.access_key, keys.secret_key, keys.token or "")))
            if not "".join(values).isprintable():
                raise StorageError(
                    "the AWS credentials hold a line break or the like. Check where they are set."
                )
        return keys

    def signed(
        self, at: Address, method: str, target: str, headers: Mapping[str, str]
    ) -> dict[str, str]:
        """The headers of a request with no body."""
        if not (keys := self.frozen()):
            return dict(headers)
        request = AWSRequest(method, f"{at.scheme}://{at.host}{target}")
        S3SigV4Auth(keys, "s3", at.region).add_auth(request)
        return {**dict(request.headers.items()), **headers}

    def call(self, path: S3Path, operation: str, **arguments: Any) -> Any:
        def attempt() -> Any:
            self.frozen()
            try:
                # Joining an upload's parts takes the server a while.
                client = self._client(self.address.region, operation == "complete_multipart_upload")
                return getattr(client, operation)(Bucket=self.name, **arguments)
            except exceptions.ClientError as error:
                status = error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
                code = error.response.get("Error", {}).get("Code", "")
                raise retries.refusal(path, status, code) from None
            except _BROKEN as error:
                raise broken(path, self.host, error) from None
            except exceptions.BotoCoreError as error:
                raise StorageError(f"{quoted(path)}: {_summary(error)}") from None

        return retries.retrying(path, attempt)


def broken(path: S3Path, host: str, error: Exception) -> Exception:
    """What to raise for a connection that failed."""
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return StorageError(
            f"{quoted(path)}: the certificate of {host} is not trusted. Set AWS_CA_BUNDLE."
        )
    name = type(error).__name__
    if "Timeout" in name:
        return retries.Passing("timed out")
    refused = name in ("EndpointConnectionError", "ConnectionRefusedError", "gaierror")
    return retries.Passing("no connection" if refused else "the connection was dropped")


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())


def connect(name: str) -> Bucket:
    key = (name, *map(os.environ.get, _SETTINGS))
    if key not in _buckets:
        with _lock:
            try:
                _buckets[key] = _buckets.get(key) or Bucket(name)
            except (exceptions.BotoCoreError, ValueError) as error:
                raise StorageError(f"the AWS settings are wrong: {_summary(error)}") from None
    return _buckets[key]


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()  # a thread of the parent may have held it


os.register_at_fork(after_in_child=_renew_lock)
