"""Print how often each advice line is right: `python -m tests.results.advice_simulation [--trained]`."""

import argparse
import tempfile

from tests.results.advice_simulation.curves import simulate_curves
from tests.results.advice_simulation.grids import simulate_grids
from tests.results.advice_simulation.tally import Tally
from tests.results.advice_simulation.trained import check_trained_sweeps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", action="store_true", help="use real training on the tables under SWEEPER_DATA")
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--count", type=int, help="sweeps per scenario: 400, or 100 with --trained")
    parser.add_argument("--scenarios", action="store_true", help="add a row for each scenario")
    options, tally = parser.parse_args(), Tally()
    if options.trained:
        with tempfile.TemporaryDirectory() as directory:
            check_trained_sweeps(tally, directory, options.seed, options.count or 100)
    else:
        simulate_curves(tally, options.seed, options.count or 400)
        simulate_grids(tally, options.seed, options.count or 400)
    print(tally.format_table(options.scenarios))


if __name__ == "__main__":
    main()
