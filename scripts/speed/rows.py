"""Shuffled `raw` from a Cassandra of its own, through a proxy that adds latency or failures."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cassandra_server
from feedrate.adapters import DALI, OURS, TORCH
from feedrate.formats.variants import Options
from proxy import HOST, TcpProxy
from speed import crs4
from speed.cells import Rival
from speed.data import Bench
from speed.handwritten import converted
from speed.ratios import Ratio, fastest, in_turns

_LATENCY_S, _DROPPED = 0.05, 0.05
_PLUGIN = "DALI with CRS4's plugin"


def _measure(bench: Bench, proxy: TcpProxy, work: Path) -> Iterator[Ratio]:
    url, source = f"cassandra://{HOST}:{proxy.port}/feedrate", Path(str(bench.table("L").root))
    folder = converted(source, "cassandra", work, Options(server=url))

    def rate(rival: Callable[[], float], latency_s: float, fail: float = 0) -> float:
        proxy.latency_s, proxy.fail = latency_s, fail
        return rival()

    proxy.latency_s = _LATENCY_S
    tuned: dict[str, Callable[[], float]]
    tuned = {loader: Rival(bench, folder, loader, "raw") for loader in (OURS, TORCH, DALI)}
    tuned |= {_PLUGIN: crs4.rival(folder)} if crs4.LIBRARY.exists() else {}
    peers = [name for name in tuned if name != OURS]
    rivals = {loader: partial(rate, own, _LATENCY_S) for loader, own in tuned.items()}
    rivals["near"] = partial(rate, tuned[OURS], 0)
    rivals["dropped"] = partial(rate, tuned[OURS], 0, _DROPPED)
    rates, what = in_turns(rivals, bench.rounds), "Cassandra at 50 ms"
    best = fastest({name: rates[name] for name in peers})
    yield Ratio(what, "itself with no latency", rates[OURS], rates["near"], 0.7)
    for name in peers:
        yield Ratio(what, name, rates[OURS], rates[name], 1.5 if name == best else None)
    yield Ratio("Cassandra, 5% dropped", "itself with none", rates["dropped"], rates["near"])


def measure(bench: Bench) -> Iterator[Ratio]:
    cassandra_server.install()
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        server = cassandra_server.Server(Path(folder))
        with server.running(), TcpProxy(server.port) as proxy:
            yield from _measure(bench, proxy, Path(folder, "work"))
