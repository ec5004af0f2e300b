"""Requests to a bucket. botocore finds its server and credentials in the usual AWS settings."""

import errno
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any
from urllib.parse import SplitResult, quote, urlsplit

import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config

from feedrate.errors import StorageError, keep_secret, quoted
from feedrate.sequences import T
from feedrate.storage.connections import Address, Reply
from feedrate.storage.retries import (
    CONNECT_S,
    SILENCE_S,
    TransientError,
    connection_failure,
    is_transient,
    with_retries,
)

_SETTINGS = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE")
_BROKEN = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_TRANSIENT_CODES = (
    "RequestTimeout",
    "IncompleteBody",
    "SlowDown",
    "InternalError",
    "OperationAborted",
)
_CREDENTIALS = {
    "InvalidAccessKeyId": "does not know the access key",
    "SignatureDoesNotMatch": "refused the secret key",
    "ExpiredToken": "says that the credentials have expired",
    "InvalidToken": "refused the session token",
    "RequestTimeTooSkewed": "says that this machine's clock is wrong",
}
_buckets: dict[tuple[str | None, ...], "Bucket"] = {}
_lock = threading.RLock()


class Bucket:
    """Threads and forked processes can share it."""

    def __init__(self, name: str) -> None:
        self.name, self._session = name, botocore.session.get_session()
        self.credentials = self._session.get_credentials()
        bundle = self._session.get_config_variable("ca_bundle")
        self.ca_bundle: str | None = bundle or os.environ.get("REQUESTS_CA_BUNDLE")
        self.frozen()
        self._clients: dict[tuple[int, str, bool], Any] = {}
        region = os.environ.get("AWS_REGION") or self._session.get_config_variable("region")
        self.configured = self._address_in(region or "us-east-1")  # known without a request
        self._address: Address | None = None

    @property
    def address(self) -> Address:
        """In the bucket's own region, which the server is asked for once."""
        if self._address is None:
            with _lock:
                self._address = self._address or self._find_address()
        return self._address

    @property
    def host(self) -> str:
        return (self._address or self.configured).host

    def _find_address(self) -> Address:
        """HeadBucket names the region even when it refuses. An object's reply need not."""

        def ask() -> dict[str, Any]:
            try:
                reply = self._client(self.configured.region).head_bucket(Bucket=self.name)
            except exceptions.ClientError as error:
                reply = error.response
                if is_transient(reply["ResponseMetadata"]["HTTPStatusCode"]):
                    raise
            return reply["ResponseMetadata"]

        reply = self._with_botocore("", ask)
        region = reply["HTTPHeaders"].get("x-amz-bucket-region", self.configured.region)
        # An accepted region stays, as not every server takes a signature for the one it names.
        accepted = reply["HTTPStatusCode"] == 200 and not reply["RetryAttempts"]
        if accepted or region == self.configured.region:
            return self.configured
        return self._address_in(region)

    def _address_in(self, region: str) -> Address:
        def url_from(client: Any) -> SplitResult:
            asked = {"Bucket": self.name, "Key": "k"}
            return urlsplit(client.generate_presigned_url("get_object", asked))

        # botocore knows whether the bucket goes in the host's name or in the path.
        url = url_from(client := self._client(region))
        if url.path == "/k":  # it presigns for the global host, unless this style is named
            url = url_from(self._new_client(region, addressing_style="virtual"))
        where = (url.scheme, url.netloc.rpartition("@")[2], url.path.removesuffix("k"))
        return Address(region, client.meta.endpoint_url, *where)

    def _client(self, region: str, patient: bool = False) -> Any:
        """A forked process must not share its parent's connections."""
        with _lock:
            if (key := (os.getpid(), region, patient)) not in self._clients:
                self._clients[key] = self._new_client(region, patient)
            return self._clients[key]

    def _new_client(self, region: str, patient: bool = False, **s3: str) -> Any:
        config = Config(
            signature_version=UNSIGNED if self.credentials is None else "s3v4",
            retries={"total_max_attempts": 1},
            connect_timeout=CONNECT_S,
            read_timeout=SILENCE_S * (3 if patient else 1),
            max_pool_connections=64,
            # Not every S3 server takes the newer checksums, and we read all back anyway.
            request_checksum_calculation="when_required",
            s3={"us_east_1_regional_endpoint": "regional", **s3},
        )
        return self._session.create_client("s3", region, config=config)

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

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{key}" if key else f"s3://{self.name}"

    def request(self, key: str, method: str, headers: Mapping[str, str], query: str = "") -> Reply:
        """One attempt at a GET or HEAD, whatever its status. `query` is sent as it is."""
        at, signature = self.address, {}
        target = at.base + quote(key, "/~", errors="surrogateescape") + query
        if keys := self.frozen():
            request = AWSRequest(method, f"{at.scheme}://{at.host}{target}")
            S3SigV4Auth(keys, "s3", at.region).add_auth(request)
            signature = dict(request.headers.items())
        return Reply(self.url(key), at, self.ca_bundle, method, target, {**signature, **headers})

    def get(self, key: str, headers: Mapping[str, str], method: str = "GET") -> Reply:
        """As `request`, but raises if the server refuses."""
        reply = self.request(key, method, headers)
        if reply.status in (200, 206) or reply.past_the_end:
            return reply
        with closing(reply):
            code = re.search(rb"<Code>(\w+)</Code>", reply.read())
        raise self._refusal(key, reply.status, code[1].decode() if code else "")

    def call(self, key: str, operation: str, **arguments: Any) -> Any:
        """Any other operation, through botocore. `key` is for messages."""
        takes_long = operation in ("complete_multipart_upload", "copy_object")
        client = self._client(self.address.region, takes_long)
        request = partial(getattr(client, operation), Bucket=self.name, **arguments)
        return self._with_botocore(key, request)

    def _with_botocore(self, key: str, request: Callable[[], Any]) -> Any:
        def attempt() -> Any:
            self.frozen()
            try:
                return request()
            except exceptions.ClientError as error:
                status = error.response["ResponseMetadata"].get("HTTPStatusCode", 500)
                code = error.response.get("Error", {}).get("Code", "")
                raise self._refusal(key, status, code) from None
            except _BROKEN as error:
                raise connection_failure(self.url(key), self.host, error) from None
            except exceptions.BotoCoreError as error:
                raise StorageError(f"{quoted(self.url(key))}: {_summary(error)}") from None

        return self.retrying(key, attempt)

    def retrying(self, key: str, attempt: Callable[[], T]) -> T:
        return with_retries(self.url(key), self.host, attempt)

    def _refusal(self, key: str, status: int, code: str) -> Exception:
        """Only the reply's code is shown. The rest of it may repeat the credentials."""
        url = self.url(key)
        server = f"{quoted(url)}: {self.host}"
        if is_transient(status) or code in _TRANSIENT_CODES:
            return TransientError(f"{status} {code}".strip())
        if code == "NoSuchBucket":
            return StorageError(f"{server} has no bucket {quoted(self.name)}.")
        if code in _CREDENTIALS:
            return StorageError(f"{server} {_CREDENTIALS[code]}. Check your AWS settings.")
        if status == 403 and self.credentials is None:
            return StorageError(
                f"{quoted(url)} is not public, and no AWS credentials were found. "
                "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        if status == 403:
            return PermissionError(errno.EACCES, "Access denied", url)
        if status == 404:
            return FileNotFoundError(errno.ENOENT, "No such object", url)
        if status == 412:
            return StorageError(f"{quoted(url)} was replaced while it was being read.")
        return StorageError(f"{server} answered {status} {code}".strip() + ".")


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
