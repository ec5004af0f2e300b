import numpy as np
import pytest

from feedrate.report.statistics.intervals import Rounds, estimates, t_quantile
from feedrate.report.statistics.ties import beats, places


def of(**rates):
    return estimates({cell: Rounds(own, [1] * len(own)) for cell, own in rates.items()}, 1)


def steady(rate):
    return [rate * 0.99, rate, rate * 1.01]


def simulated(random, truths, rounds=5):
    """A machine whose speed wanders by 10%, and 5% of noise that the reference does not see."""
    cells = {}
    for cell, truth in enumerate(truths):
        speed = np.exp(random.normal(0, 0.1, rounds))
        cells[cell] = Rounds(truth * speed * np.exp(random.normal(0, 0.05, rounds)), speed)
    return estimates(cells, 1)


@pytest.mark.parametrize(
    ("probability", "freedom", "quantile"),
    [(0.975, 1, 12.706), (0.975, 2, 4.303), (0.995, 10, 3.169), (0.95, 1000, 1.646)],
)
def test_students_quantiles_are_the_tables(probability, freedom, quantile):
    assert t_quantile(probability, freedom) == pytest.approx(quantile, abs=1e-3)


def test_a_lone_cells_interval_is_students_on_the_logarithms():
    # e ± e^(4.303 × 1/√3)
    assert of(a=[1, np.e, np.e**2])["a"].interval == pytest.approx((0.2267, 32.60), rel=1e-3)
    assert of(a=[5])["a"].interval is None


def test_intervals_cover_the_truth_equals_tie_and_a_fifth_more_work_loses():
    random = np.random.default_rng(0)
    runs = [simulated(random, [1, 1, 1 / 1.2]) for _ in range(1000)]
    assert 0.92 < np.mean([run[0].interval[0] <= 1 <= run[0].interval[1] for run in runs]) < 0.97
    found = [places(run) for run in runs]
    assert np.mean([place[0] == place[1] for place in found]) > 0.98
    assert np.mean([place[2] > place[0] for place in found]) > 0.95


def test_three_runs_of_a_crowded_field_seldom_contradict_each_other():
    random, contradictions = np.random.default_rng(0), 0
    truths = np.repeat([800, 640, 510], 6) * np.tile(np.linspace(1.03, 0.97, 6), 3)
    for _ in range(100):
        runs = [places(simulated(random, truths)) for _ in range(3)]
        above = {(a, b) for run in runs for a in run for b in run if run[a] < run[b]}
        contradictions += any(pair[::-1] in above for pair in above)
        assert (0, 17) in above
    assert contradictions <= 2


def test_cells_within_five_percent_share_a_place_as_do_their_near_neighbours():
    found = places(of(a=steady(100), b=steady(96), c=steady(92), d=steady(80), e=steady(50)))
    assert found == {"a": 1, "b": 1, "c": 1, "d": 4, "e": 5}


def test_a_long_row_of_near_neighbours_is_cut_at_its_widest_gap():
    rates = 1000 / np.cumprod([1, *[1.04] * 7, 1.049, *[1.04] * 8])
    found = places(of(**{str(n): steady(rate) for n, rate in enumerate(rates)}))
    assert [*found.values()] == [1] * 8 + [9] * 9


def test_after_one_round_cells_within_a_fifth_tie():
    assert places(of(a=[119], b=[100], c=[80])) == {"a": 1, "b": 1, "c": 3}
    assert places(of(a=[121], b=[100])) == {"a": 1, "b": 2}


def test_rates_are_levelled_only_as_far_as_they_follow_the_reference():
    speed = np.array([0.5, 1, 2, 0.5, 1, 2])

    def ratio(power):
        cells = {n: Rounds((n * speed) ** power, n * speed) for n in (1, 2)}
        found = estimates(cells, 1)
        return found[2].rate / found[1].rate

    assert ratio(1) == pytest.approx(1, abs=0.01)
    assert ratio(0) == 1


def test_across_jobs_a_lead_must_also_exceed_the_drift():
    def lead_holds(job, speed):
        cells = {"a": Rounds(steady(120), [speed] * 3, job), "b": Rounds(steady(100), [1] * 3)}
        return beats(*estimates(cells, 1).values())

    assert lead_holds("", 1.25) and lead_holds("other", 1.1) and not lead_holds("other", 1.25)


def test_single_rounds_have_not_taken_turns():
    cells = {"a": Rounds([130], [1.25]), "b": Rounds([100], [1])}
    assert not beats(*estimates(cells, 1).values())
