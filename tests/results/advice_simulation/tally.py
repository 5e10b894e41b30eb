"""Count how often each statement is made and wrong, by scenario."""

from collections import Counter, defaultdict
from typing import NamedTuple


class Truth(NamedTuple):
    """Whether a statement's condition clearly holds, and whether it clearly does not. Between them it is optional."""

    is_present: bool
    is_wrong: bool


class Tally:
    """Counters by statement and scenario."""

    def __init__(self):
        self.counts = defaultdict(lambda: defaultdict(Counter))

    def record_sweep(self, scenario, statement, outcomes):
        """Add one sweep's (is_stated, truth) pairs: one for the curve, or one per parameter."""
        counter = self.counts[statement][scenario]
        counter["sweeps"] += 1
        counter["wrong sweeps"] += any(is_stated and truth.is_wrong for is_stated, truth in outcomes)
        for is_stated, truth in outcomes:
            counter.update(
                stated=int(is_stated),
                wrong=int(is_stated and truth.is_wrong),
                present=int(truth.is_present),
                found=int(is_stated and truth.is_present),
            )

    def sum_counts(self, statement):
        """Return the statement's counter over all scenarios."""
        return sum(self.counts[statement].values(), Counter())

    def find_worst_scenario(self, statement):
        """Return the highest fraction of a scenario's sweeps with a wrong statement, and that scenario."""
        return max(
            (counter["wrong sweeps"] / counter["sweeps"], name) for name, counter in self.counts[statement].items()
        )

    def format_table(self, by_scenario=False):
        """Return a Markdown table with a row per statement, and optionally one per scenario."""
        lines = ["| Statement | Stated | Wrong | Wrong in the worst scenario | Found |", "| --- " * 5 + "|"]
        for statement, scenarios in self.counts.items():
            rate, scenario = self.find_worst_scenario(statement)
            lines.append(
                _format_row(statement, self.sum_counts(statement), f"{rate:.1%}, {scenario}" if rate else "0%")
            )
            for name, counter in scenarios.items() if by_scenario else ():
                lines.append(_format_row(f"  {name}", counter, f"{counter['wrong sweeps'] / counter['sweeps']:.1%}"))
        return "\n".join(lines)


def _format_row(label, counter, worst):
    wrong = f"{counter['wrong'] / counter['stated']:.1%}" if counter["stated"] else ""
    found = f"{counter['found'] / counter['present']:.0%}" if counter["present"] else ""
    return f"| {label} | {counter['stated']:,} | {wrong} | {worst} | {found} |"
