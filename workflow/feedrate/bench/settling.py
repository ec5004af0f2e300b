"""Finds a cell's settings, and has them checked."""

from feedrate.bench import shuffling
from feedrate.bench.cells import Cell
from feedrate.bench.isolation import UNLIKE, Outcome
from feedrate.bench.plan import CACHED, swept
from feedrate.bench.runner import Runner
from feedrate.bench.subject import Offer
from feedrate.bench.tuning import Settings, tune
from feedrate.loaders.contract import BUFFER, DIRECT, GPU_DECODING, PARALLELISM, SMOOTH_CHROMA

_OF_THE_WORKLOAD = (*PARALLELISM, "prefetch", BUFFER, DIRECT)  # the others are the reader's
# Shrinking a JPEG while decoding it blurs fine lines, and nvJPEG coarsens the edges of colours.
# Neither suits all data.
_EXACT = {"scaled_decoding": False, GPU_DECODING: 0.0, SMOOTH_CHROMA: True}

Settled = tuple[Settings, Outcome]


def _checked(runner: Runner, cell: Cell, settings: Settings) -> Settled:
    outcome = runner.check(cell, settings)
    for name, exact in _EXACT.items():
        if outcome.reason.startswith(UNLIKE) and settings.get(name, exact) != exact:
            return _checked(runner, cell, settings | {name: exact})
    return settings, outcome


def best(runner: Runner, cell: Cell, offer: Offer, reading: Settings) -> Settled:
    """`reading` is what the search found for `raw`, whose reader's settings it starts from."""
    choices = dict(offer.choices)
    known = [name for name in reading if name in choices and name not in _OF_THE_WORKLOAD]
    for name in known:
        values = choices.pop(name)  # so that it is changed last
        choices[name] = [reading[name], *(value for value in values if value != reading[name])]

    def rate_of(settings: Settings) -> float:
        return runner.trial(cell, "tuning", settings)["samples_per_s"] or 0.0

    budget_s = runner.brief.effort.tuning_s if cell.tuned else 0
    fastest = tune(choices, rate_of, budget_s, offer.effective, known=known)
    # The search sees only speed. If it has spoilt the shuffle, step back.
    first = offer.effective(offer.first_guess)
    steps = [fastest, first, first]
    if BUFFER in fastest:
        steps[1] = fastest | {BUFFER: offer.choices[BUFFER][0]}
    if BUFFER in first:
        steps.append(first | {BUFFER: offer.largest_buffer})
    for settings in steps:
        settings, outcome = _checked(runner, cell, settings)
        if shuffling.admitted((outcome.value or {}).get("shuffle_quality")):
            break
    return settings, outcome


def beside(runner: Runner, cell: Cell, offer: Offer, main: Settings) -> Settled:
    """The library's defaults; or for a sweep, the main cell's settings with one changed."""
    name, value = swept(cell)
    if not name:
        return _checked(runner, cell, offer.effective(offer.defaults))
    settings = offer.first_guess | main
    if name == CACHED:
        settings |= offer.caching
        if any(settings[key] not in offer.choices[key] for key in offer.caching):
            return main, Outcome("unsupported", "the library that caches cannot read this copy")
    if name == "workers":
        name = next((setting for setting in PARALLELISM if setting in settings), name)
        if name == "threads" and not value:
            return main, Outcome("unsupported", "it needs at least one thread")
    if name in (*PARALLELISM, "prefetch"):
        settings[name] = value
        if name not in offer.effective(settings) or name not in offer.choices:
            return main, Outcome("unsupported", f"{name} has no effect with its other settings")
    return _checked(runner, cell, offer.effective(settings))
