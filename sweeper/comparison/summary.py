"""The result of `compare`, as text and as JSON."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from ..results.analysis.confidence_interval import ConfidenceInterval
from ..results.formatting import SummaryLine, format_count, format_number


@dataclass(frozen=True)
class ComparedModel:
    """One sweep's model. The fields are the keys of its JSON entry."""

    name: str
    state: str
    model: Literal["ensemble", "winner"]
    candidates: list[str]
    """The id of the winner, or of each member."""
    score: float
    """On the compared rows."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """The difference between the models of the sweeps `a` and `b`."""

    a: ComparedModel
    b: ComparedModel
    metric: str
    goal: Literal["min", "max"]
    interval: ConfidenceInterval | None
    """Of `difference`; None if its noise is unknown."""
    better: Literal["a", "b"] | None
    """None unless the interval excludes 0, by more than the selection on the validation rows can explain."""
    resampled: Literal["rows", "groups", "seeds"]
    """What the interval covers the sampling of."""
    row_count: int | None
    """None if a sweep has no score per row."""
    notes: list[str]

    @property
    def difference(self) -> float:
        """The score of `a` minus that of `b`."""
        return self.a.score - self.b.score

    @property
    def lines(self) -> list[SummaryLine]:
        """What `sweeper compare` prints."""
        difference = f"{self.metric} {_format_signed(self.difference)}"
        verdict = "Not known, since the difference has no interval."
        if interval := self.interval:
            bounds = f"{_format_signed(interval.low)} to {_format_signed(interval.high)}"
            difference += f" ({interval.level:.0%} interval {bounds})"
            verdict = "No clear difference: the interval includes 0."
            if not interval.low <= 0 <= interval.high:
                verdict = "No clear difference: the interval excludes 0, but the larger search could explain that."
        if self.better:
            verdict = f"{getattr(self, self.better).name} is better, also after allowing for selection."
        if self.row_count:
            difference += f" on {format_count(self.row_count, 'shared validation row')}"
        return [
            SummaryLine("A", self._describe_model(self.a)),
            SummaryLine("B", self._describe_model(self.b)),
            SummaryLine("A - B", f"{difference}; {'higher' if self.goal == 'max' else 'lower'} is better."),
            SummaryLine("Result", verdict),
            *(SummaryLine("Note", note) for note in self.notes),
        ]

    def to_json(self) -> dict[str, Any]:
        """Return the document that `compare --json` prints."""
        document = asdict(self) | {"difference": self.difference}
        document["rows"] = document.pop("row_count")
        return document

    def __repr__(self) -> str:
        return "\n".join(f"{line.topic}: {line.text}" for line in self.lines)

    def _describe_model(self, model: ComparedModel) -> str:
        subject = f"candidate {model.candidates[0]}"
        if model.model == "ensemble":
            subject = f"the ensemble of {format_count(len(model.candidates), 'fit')}"
        return f"{model.name}, {subject}: {self.metric} {format_number(model.score)}"


def _format_signed(value: float) -> str:
    return f"{'+' if value > 0 else ''}{format_number(value)}"
