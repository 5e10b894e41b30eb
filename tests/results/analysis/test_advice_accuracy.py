"""A short run of the simulation whose full results are in docs/advice.md."""

import pytest

from tests.results.advice_simulation.curves import simulate_curves
from tests.results.advice_simulation.grids import simulate_grids
from tests.results.advice_simulation.tally import Tally


@pytest.mark.parametrize(("simulate", "count"), [(simulate_curves, 60), (simulate_grids, 25)])
def test_statements_are_rarely_wrong_and_often_found(simulate, count):
    simulate(tally := Tally(), 1, count)
    for statement in tally.counts:
        counts = tally.sum_counts(statement)
        assert counts["stated"] > 0, statement
        assert counts["wrong"] <= max(2, 0.05 * counts["stated"]), statement
        assert counts["found"] >= (0.02 if statement == "Mattered: no effect" else 0.3) * counts["present"], statement
