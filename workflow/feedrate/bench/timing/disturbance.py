"""Notes the machine's speed around a trial, and repeats one that a passing load has spoilt."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import simplejpeg

from feedrate.bench.isolation import Outcome
from feedrate.bench.timing import usage
from feedrate.bench.trials import is_disturbed
from feedrate.sources.demo import picture

_REFERENCE_S, _STALE_S = 0.06, 0.5  # how long the reference runs, and how long its rate holds
_JUMP = 1.5  # between the references before and after a trial
_MOST_REPEATS = 2
_LOOK_S, _LONGEST_WAIT_S = 0.25, 15.0
# Waits and repeats may take so many seconds of a job, and this share of its trials' time.
_PATIENCE_S, _PATIENCE_SHARE = 30.0, 1.0


class _Reference:
    """The machine's speed: it decodes one JPEG from memory, over and over, on every core."""

    def __init__(self, cores: int) -> None:
        self._cores, self._picture = cores, picture(seed=0, number=1)
        self._last = (-_STALE_S, 0.0)

    def _rate(self, _: int) -> float:
        count, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < _REFERENCE_S:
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


def _wait_for_quiet(most_s: float) -> None:
    deadline = time.monotonic() + most_s
    while time.monotonic() < deadline:
        before = usage.snapshot()
        time.sleep(_LOOK_S)
        if usage.between(before, usage.snapshot())["other_load"] <= usage.BUSY:
            return


class Steadier:
    """A load that never ends uses up its patience, and trials are then kept as they come."""

    def __init__(self, cores: int) -> None:
        self._reference = _Reference(cores)
        self._spare_s = float(os.environ.get("FEEDRATE_PATIENCE", _PATIENCE_S))
        self._earned = _PATIENCE_SHARE if self._spare_s else 0.0

    def _once(self, run: Callable[[], Outcome], referenced: bool) -> tuple[Outcome, bool]:
        """And whether the machine's speed jumped meanwhile."""
        before = self._reference.recent() if referenced else None
        if (outcome := run()).status != "ok" or not before:
            return outcome, False
        after = self._reference.measure()
        outcome.value["reference_per_s"] = math.sqrt(before * after)
        return outcome, max(before, after) > _JUMP * min(before, after)

    def run(self, run: Callable[[], Outcome], cache: str, referenced: bool) -> Outcome:
        start = time.monotonic()
        outcome, jumped = self._once(run, referenced)
        self._spare_s += self._earned * (time.monotonic() - start)
        for repeats in range(1, _MOST_REPEATS + 1):
            if outcome.status != "ok" or self._spare_s <= 0:
                break
            if not (loaded := is_disturbed(outcome.value, cache)) and not jumped:
                break
            start = time.monotonic()
            _wait_for_quiet(min(self._spare_s, _LONGEST_WAIT_S) if loaded else 0)
            outcome, jumped = self._once(run, referenced)
            self._spare_s -= time.monotonic() - start
            if outcome.status == "ok":
                outcome.value["repeats"] = repeats
        return outcome
