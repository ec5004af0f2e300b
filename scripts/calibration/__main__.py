"""Each check prints what it found, and exits with 1 if that misses its bar."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from pathlib import Path
from statistics import median

from calibration.load import under_load
from calibration.memory import bare_loader, epochs, hold
from feedrate import machine
from feedrate.adapters import OURS
from feedrate.bench.cells import Cell
from feedrate.bench.plan import BenchOptions, main_cells
from feedrate.bench.runner import Runner
from feedrate.bench.session import Session
from feedrate.bench.timing import usage
from feedrate.bench.trials import TrialLog
from feedrate.config import TIMEOUT_S
from feedrate.dataset.manifest import Manifest
from feedrate.formats.variants import DEFAULT, ORIGINAL
from feedrate.report.statistics.racing import undecided
from feedrate.report.summary import read_summary, summarise

TWIN, SLOWED, IDLE = "calibration.twin", "calibration.slowed", "calibration.idle"


@contextmanager
def _job(dataset: Path, *loaders: str) -> Iterator[tuple[Runner, list[Cell]]]:
    """As a job in the standard preset, for `train` on warm data."""
    format, options = (
        Manifest.load(dataset).format,
        BenchOptions(loaders, ["train"], "standard", 128),
    )
    cells = [*main_cells(options, ("local", format, DEFAULT), ORIGINAL)]
    with tempfile.TemporaryDirectory() as scratch:
        log = TrialLog(Path(scratch, "trials.csv"), "calibration")
        yield Runner(log, {cells[0].copy: dataset.absolute()}, options, TIMEOUT_S), cells


def ties(dataset: Path, comparisons: int) -> bool:
    """In a final, one loader entered twice must tie with itself, and lose if slowed by 10%."""
    tied = lost = 0
    ratios, rounds = list[float](), list[int]()
    for number in range(1, comparisons + 1):
        with _job(dataset, OURS, TWIN, SLOWED) as (runner, cells):
            Session(runner).final({cell: {"threads": machine.cores()} for cell in cells}, undecided)
            rows = {row["loader"]: row for row in summarise(runner.log.rows, {})}
        if faults := [row["reason"] for row in rows.values() if row["status"] != "ok"]:
            raise SystemExit(faults[0])
        ours, twin, slowed = (rows[name] for name in (OURS, TWIN, SLOWED))
        tied += ours["place"] == twin["place"]
        lost += slowed["place"] > ours["place"]
        rounds += (row["rounds"] for row in rows.values())
        ratios.append(ours["samples_per_s"] / slowed["samples_per_s"])
        shown = (f"{r['samples_per_s']:,.0f}/s, place {r['place']}" for r in (ours, twin, slowed))
        print("comparison {}: itself {}; twin {}; slowed {}".format(number, *shown), flush=True)
    print(f"The twin tied in {tied} of {comparisons}, and must in 95%.")
    print(f"The slowed loader lost in {lost} of {comparisons}, and must in 90%.")
    print(f"It took {median(ratios):.2f} times as long.")
    print(
        f"A cell had {min(rounds)} to {max(rounds)} rounds, and {median(rounds):g} at the median."
    )
    return tied >= 0.95 * comparisons and lost >= 0.9 * comparisons


def overhead(outdir: Path) -> bool:
    """The harness must cost under 2% of the fastest `train` cell."""
    rows = read_summary(outdir / "summary.csv")
    trained = (row for row in rows if row["workload"] == "train" and row["status"] == "ok")
    fastest = max(row["samples_per_s"] for row in trained)
    dataset = min(path.parent for path in outdir.glob("data/*/dataset.json"))
    with _job(dataset, IDLE) as (runner, (cell,)):
        trials = [runner.trial(cell, "round", {}) for _ in range(5)]
    idle = median(trial["samples_per_s"] for trial in trials)
    # The one snapshot inside a window is spread over many more samples when they cost nothing.
    start = time.perf_counter()
    usage.snapshot()
    shortest_s = max(runner.options.budget.window_s, trials[0]["epoch_samples"] / fastest)
    shares = fastest / idle, (time.perf_counter() - start) / shortest_s
    print(f"A loader that does nothing: {idle:,.0f} samples/s. The fastest cell: {fastest:,.0f}.")
    print("The harness costs {:.2%} for batches, and {:.2%} for counters.".format(*shares))
    return sum(shares) < 0.02


def agreement(outdirs: list[Path]) -> bool:
    """No pair of cells may be placed in one order by one run, and in the other by another."""
    above: set[tuple[str, str]] = set()
    for outdir in outdirs:
        rows = [row for row in read_summary(outdir / "summary.csv") if row["place"]]
        ordered = {
            (one["cell"], other["cell"])
            for one, other in permutations(rows, 2)
            if one["ranking"] == other["ranking"] and one["place"] < other["place"]
        }
        print(f"{outdir}: {len(ordered)} pairs of {len(rows)} cells are in an order")
        above |= ordered
    both = sorted(pair for pair in above if pair[::-1] in above and pair[0] < pair[1])
    for pair in both:
        print("in both orders: {} and {}".format(*pair))
    print(f"{len(both)} pairs are in both orders.")
    return not both


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/calibrate", description=__doc__)
    checks = parser.add_subparsers(required=True)
    for check in (ties, overhead, agreement, hold, epochs, bare_loader, under_load):
        checks.add_parser(check.__name__, help=str(check.__doc__).replace("%", "%%")).set_defaults(
            check=check
        )
    checks.choices["ties"].add_argument("dataset", type=Path, help="a data/<format> folder")
    checks.choices["ties"].add_argument("--comparisons", type=int, default=20)
    checks.choices["overhead"].add_argument("outdir", type=Path)
    checks.choices["agreement"].add_argument("outdirs", type=Path, nargs="+")
    checks.choices["hold"].add_argument("free", type=float, metavar="GB")
    checks.choices["hold"].add_argument("command", nargs=argparse.REMAINDER)
    checks.choices["epochs"].add_argument("whole", type=Path, help="an outdir")
    checks.choices["epochs"].add_argument(
        "subsets", type=Path, nargs="*", help="outdirs with limit"
    )
    checks.choices["epochs"].add_argument("--epochs", dest="count", type=int, default=2)
    checks.choices["epochs"].add_argument("--seconds", type=float, default=20, help="for a loader")
    checks.choices["epochs"].add_argument("--only", default="", help="a pattern for the cells")
    checks.choices["bare_loader"].add_argument("dataset", type=Path, help="a data/tar folder")
    checks.choices["bare_loader"].add_argument("--rounds", type=int, default=5)
    checks.choices["under_load"].add_argument("outdir", type=Path)
    checks.choices["under_load"].add_argument("--runs", type=int, default=10)
    checks.choices["under_load"].add_argument("--config", nargs="+", required=True)
    arguments = vars(parser.parse_args())
    return 0 if arguments.pop("check")(**arguments) else 1


if __name__ == "__main__":
    raise SystemExit(main())
