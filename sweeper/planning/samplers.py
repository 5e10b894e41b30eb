"""The search methods, behind one interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from trainers.objective import Objective

from ..spec.candidates import CandidateResolver
from ..spec.sweep_spec import SweepSpec
from ..store.records import Proposal
from .point_generation import propose_grid, propose_random


class Sampler(Protocol):
    """A search method. It is stateless: a batch is a function of the sweep file and the earlier results."""

    def propose_batch(self, history: Sequence[Proposal], scores: Sequence[float | None]) -> list[Proposal]:
        """Return the next candidates, or none if the search is complete.

        `scores[i]` belongs to `history[i]`, and is None for a candidate without a score.
        """


@dataclass(frozen=True)
class GridSampler:
    """Proposes every combination in one batch."""

    spec: SweepSpec
    resolver: CandidateResolver

    def propose_batch(self, history: Sequence[Proposal], scores: Sequence[float | None]) -> list[Proposal]:
        """Return the combinations that follow `history`."""
        return propose_grid(self.spec, self.resolver)[len(history) :]


@dataclass(frozen=True)
class RandomSampler:
    """Proposes `search.candidates` random points in one batch."""

    spec: SweepSpec
    resolver: CandidateResolver

    def propose_batch(self, history: Sequence[Proposal], scores: Sequence[float | None]) -> list[Proposal]:
        """Return the points that follow `history`."""
        return propose_random(self.spec, self.resolver, self.spec.search.candidates or 0)[len(history) :]


def create_sampler(spec: SweepSpec, resolver: CandidateResolver, objective: Objective) -> Sampler:
    """Return the sampler that `search.method` names."""
    if spec.search.method == "tpe":
        from .tpe import TpeSampler  # Optuna is slow to import

        return TpeSampler(spec, resolver, objective)
    return GridSampler(spec, resolver) if spec.search.method == "grid" else RandomSampler(spec, resolver)
