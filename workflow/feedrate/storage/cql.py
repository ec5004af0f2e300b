"""Sends CQL statements through the driver acsylla: many at once, and again after a failure."""

import asyncio
import configparser
import ctypes
import os
import ssl
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from feedrate.errors import FeedrateError, StorageError, keep_secret, quoted, without_secrets
from feedrate.storage.cassandra_url import CassandraUrl

CqlRows = list[tuple[Any, ...]]

_FIRST_IN_FLIGHT, _MOST_CQL_IN_FLIGHT = 32, 4096
_CQL_PATIENCE_S, _CQL_PAUSE_S, _CQL_PAGE = 60.0, 0.1, 256
# By the names of the driver's errors, after "CassError".
_PASSING_ERRORS = frozenset(
    "LibNoHostsAvailable LibRequestTimedOut LibRequestQueueFull LibNoStreams LibWriteError "
    "LibUnableToConnect LibNoAvailableIoThread LibUnableToDetermineProtocol ServerUnavailable "
    "ServerOverloaded ServerIsBootstrapping ServerReadTimeout ServerWriteTimeout ServerUnprepared "
    "SslClosed".split()
)
# Each variable, and the key that has the same in a file of cqlsh's.
_ACCESS_KEYS = {
    "CASSANDRA_USERNAME": "username",
    "CASSANDRA_PASSWORD": "password",
    "CASSANDRA_CA_CERT": "certfile",
    "CASSANDRA_CLIENT_CERT": "usercert",
    "CASSANDRA_CLIENT_KEY": "userkey",
}
_PEM_ARGUMENTS = {
    "certfile": "ssl_trusted_cert",
    "usercert": "ssl_cert",
    "userkey": "ssl_private_key",
}
_cql_sessions: dict[tuple[int, str, int], "CqlSession"] = {}  # by process and server
_cql_locks: dict[int, threading.Lock] = {}  # by process, as a fork may copy one that is held


def missing_driver() -> str:
    is_there = find_spec("acsylla") and find_spec("mmh3")
    return "" if is_there else "it needs a driver: pip install 'feedrate[cassandra]'"


def _access_file(path: str) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read_string(Path(path).expanduser().read_text("utf-8-sig"))
    except (configparser.Error, UnicodeError):  # whose message would show a line
        raise StorageError(
            f"CASSANDRA_CREDENTIALS names {quoted(path)}, which is not in cqlsh's form: a "
            "[section], and then lines such as username = NAME."
        ) from None
    return {key: value for section in parser.values() for key, value in section.items()}


def _cql_access() -> dict[str, str]:
    """The login and the paths of PEM files, by their keys in a file of cqlsh's."""
    given = _access_file(path) if (path := os.environ.get("CASSANDRA_CREDENTIALS")) else {}
    given |= {key: own for name, key in _ACCESS_KEYS.items() if (own := os.environ.get(name))}
    keep_secret(given.get("password"))
    pem = {key: os.path.expanduser(given[key]) for key in _PEM_ARGUMENTS if key in given}
    if "usercert" in pem:
        pem.setdefault("userkey", pem["usercert"])
    is_tls_whole = pem.keys() in (set(), {"certfile"}, _PEM_ARGUMENTS.keys())
    if ("username" in given) != ("password" in given) or not is_tls_whole:
        raise StorageError(
            "for Cassandra, give a username with a password, and a client's key only with "
            "CASSANDRA_CLIENT_CERT, which needs CASSANDRA_CA_CERT."
        )
    return given | pem


def _tls_context(access: Mapping[str, str]) -> ssl.SSLContext:
    """It trusts what the driver does: only this authority, and under any host's name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    try:
        problem = "CASSANDRA_CA_CERT is no certificate in a PEM file"
        context.load_verify_locations(access["certfile"])
        if "usercert" in access:  # without `password`, OpenSSL might ask on the terminal
            problem = (
                "CASSANDRA_CLIENT_CERT and CASSANDRA_CLIENT_KEY must be PEM files with a "
                "certificate and its own key, not encrypted"
            )
            context.load_cert_chain(access["usercert"], access["userkey"], password="")
    except ssl.SSLError:
        raise StorageError(f"{problem}.") from None
    return context


def _driver_arguments(access: dict[str, str]) -> dict[str, Any]:
    pem = {
        argument: Path(access[key]).read_text("ascii", "replace")
        for key, argument in _PEM_ARGUMENTS.items()
        if key in access
    }
    login = {key: access.get(key) for key in ("username", "password")}
    return login | pem | {"ssl_enabled": bool(pem)}


def _cql_patience() -> float:
    try:
        return float(given := os.environ.get("CASSANDRA_RETRY_S") or _CQL_PATIENCE_S)
    except ValueError:
        raise StorageError(f"CASSANDRA_RETRY_S must be a number, but is {quoted(given)}.") from None


def _never_free(value: object) -> None:
    """The driver would wait for its threads, which a forked process does not have."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


class CqlSession:
    """One for each server in a process. Threads share it, and its own thread does the work.

    It starts slowly: each reply lets one more request be in flight, and a failure starts it anew.
    """

    def __init__(self, url: CassandraUrl) -> None:
        if reason := missing_driver():
            raise StorageError(f"{quoted(url)}: {reason}")
        try:
            self.access = _cql_access()
            self._arguments = _driver_arguments(self.access)
        except OSError as error:
            raise StorageError(
                f"for Cassandra, {quoted(error.filename)}: {error.strerror}."
            ) from None
        self.tls = _tls_context(self.access) if "certfile" in self.access else None
        self._url = url
        self._server = f"the Cassandra server at {url.host}:{url.port}"
        self._cluster: Any = None
        self._session: Any = None
        self._prepared: dict[str, Any] = {}
        self._preparing, self._room = asyncio.Lock(), asyncio.Semaphore(_FIRST_IN_FLIGHT)
        self._most, self._surplus = _FIRST_IN_FLIGHT, 0  # in flight; places to take back
        self._failing_since = self._last_failure = 0.0
        self._last_error = Exception()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="feedrate-cql", daemon=True).start()
        _never_free(self)

    async def _statement(self, text: str) -> Any:
        """Prepared, so that the driver sends each request to a node that has its row."""
        import acsylla

        async with self._preparing:
            if not self._session:
                if time.monotonic() < self._last_failure + _CQL_PAUSE_S:
                    raise self._last_error  # or every waiting request would try in its turn
                self._cluster = self._cluster or acsylla.create_cluster(
                    [self._url.host.strip("[]")],
                    self._url.port,
                    protocol_version=4,
                    exponential_reconnect_base_delay_ms=20,
                    exponential_reconnect_max_delay_ms=1000,
                    log_level="disabled",
                    use_schema=False,
                    monitor_reporting_interval_sec=0,
                    application_name="feedrate",
                    **self._arguments,
                )
                self._session = await self._cluster.create_session()
            if text not in self._prepared:
                self._prepared[text] = await self._session.create_prepared(text)
        return self._prepared[text]

    async def _attempt(self, text: str, values: Sequence[Any], how: dict[str, Any]) -> Any:
        await self._room.acquire()
        try:
            statement = self._prepared.get(text) or await self._statement(text)
            result = await self._session.execute(statement.bind([*values], **how))
        finally:
            if self._surplus:
                self._surplus -= 1
            else:
                self._room.release()
        self._failing_since = 0.0
        if self._most < _MOST_CQL_IN_FLIGHT:
            self._most += 1
            self._room.release()
        return result

    def _refusal(self, error: Exception) -> Exception | None:
        """What to raise, unless another attempt may succeed."""
        kind = type(error).__name__.removeprefix("CassError")
        told = b" ".join(own if isinstance(own, bytes) else str(own).encode() for own in error.args)
        said = without_secrets(" ".join(told.decode(errors="replace").split())).rstrip(".")
        if kind == "ServerBadCredentials" or "uthentication" in said:
            return StorageError(
                f"{self._server} refused the login. Check CASSANDRA_USERNAME and "
                "CASSANDRA_PASSWORD, or the file CASSANDRA_CREDENTIALS."
            )
        if kind in _PASSING_ERRORS:
            return None
        if kind.startswith("Ssl"):
            return StorageError(
                f"TLS with {self._server} failed ({said}). Check CASSANDRA_CA_CERT."
            )
        failure = FeedrateError if kind == "ServerInvalidQuery" else StorageError
        return failure(f"{self._server} refused a request: {said}")

    async def _request(
        self, text: str, values: Sequence[Any], patience_s: float, how: dict[str, Any]
    ) -> Any:
        from acsylla.errors import CassException

        first_failure = 0.0
        while True:
            try:
                return await self._attempt(text, values, how)
            except CassException as error:
                if refusal := self._refusal(error):
                    raise refusal from None
                now, is_repeat = time.monotonic(), error is self._last_error
                if now - self._last_failure > patience_s:  # it had given up, and is asked anew
                    self._failing_since = 0.0
                if not is_repeat:
                    self._last_error, self._last_failure = error, now
            self._surplus, self._most = (
                self._surplus + self._most - _FIRST_IN_FLIGHT,
                _FIRST_IN_FLIGHT,
            )
            first_failure, self._failing_since = first_failure or now, self._failing_since or now
            # One request may fail for ever while others pass.
            if now - self._failing_since > patience_s or now - first_failure > 5 * patience_s:
                raise StorageError(
                    f"{self._server} is not answering (tried for {patience_s:g} s). Check its "
                    "address, and whether it needs TLS or a client's certificate. Run again when "
                    "it is back."
                )
            try:  # An executor refuses work once Python exits, which must not wait for retries.
                await asyncio.to_thread(int)
            except RuntimeError:
                raise StorageError(f"{self._server} is not answering.") from None
            await asyncio.sleep(_CQL_PAUSE_S)

    def _wait_for(self, work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
        return asyncio.run_coroutine_threadsafe(work(), self._loop).result()

    def _each(
        self, text: str, values: Iterable[Sequence[Any]], patience_s: float, **how: Any
    ) -> list[Any]:
        from acsylla import Consistency

        how["consistency"] = Consistency[how.pop("level")]
        patience_s = patience_s or _cql_patience()

        async def all_at_once() -> list[Any]:
            requests = (self._request(text, own, patience_s, how) for own in values)
            return await asyncio.gather(*requests, return_exceptions=True)

        results = self._wait_for(all_at_once)
        for error in (own for own in results if isinstance(own, BaseException)):
            raise error
        return results

    def each(
        self, text: str, values: Iterable[Sequence[Any]], quorum: bool = True
    ) -> list[CqlRows]:
        """The rows of a statement that is safe to repeat, for each list of its values."""
        results = self._each(text, values, 0, level="LOCAL_QUORUM" if quorum else "LOCAL_ONE")
        return [[row.as_tuple() for row in result.all()] for result in results]

    def rows(self, text: str, *values: Any, patience_s: float = 0) -> Iterator[tuple[Any, ...]]:
        """Any number of them, page by page."""
        how: dict[str, Any] = {"level": "LOCAL_QUORUM", "page_size": _CQL_PAGE}
        while True:
            (result,) = self._each(text, [values], patience_s, **how)
            yield from [row.as_tuple() for row in result.all()]
            if not result.has_more_pages():
                return
            how["page_state"] = result.page_state()


def cql_session(url: CassandraUrl) -> CqlSession:
    if (key := (os.getpid(), url.host, url.port)) not in _cql_sessions:
        with _cql_locks.setdefault(os.getpid(), threading.Lock()):
            _cql_sessions[key] = _cql_sessions.get(key) or CqlSession(url)
    return _cql_sessions[key]
