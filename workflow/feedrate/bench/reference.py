"""The reference trial: the same work every time, so that its rate is the machine's speed."""

import time
from concurrent.futures import ThreadPoolExecutor

import simplejpeg

from feedrate.sources.demo import picture

_SECONDS = 0.12
_STALE_S = 0.5


class Reference:
    """Decodes one JPEG from memory, over and over, on every core."""

    def __init__(self, cores: int) -> None:
        self._cores, self._picture = cores, picture(seed=0, number=1)
        self._last = (-_STALE_S, 0.0)

    def _rate(self, _: int) -> float:
        count, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < _SECONDS:
            simplejpeg.decode_jpeg(self._picture)
            count += 1
        return count / seconds

    def measure(self) -> float:
        with ThreadPoolExecutor(self._cores) as pool:
            rate = sum(pool.map(self._rate, range(self._cores)))
        self._last = (time.monotonic(), rate)
        return rate

    def recent(self) -> float:
        """The one after a trial also serves as the one before the next."""
        when, rate = self._last
        return rate if time.monotonic() - when < _STALE_S else self.measure()
