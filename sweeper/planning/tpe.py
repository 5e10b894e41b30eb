"""Optuna's TPE through ask and tell. Each batch is a function of the earlier results, so resuming needs no state."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from trainers.objective import Objective

from ..spec.candidates import CandidateResolver
from ..spec.search_space import Axis, Range, find_block_index, find_value_index, is_continuous, list_axis_values
from ..spec.sweep_spec import SweepSpec
from ..store.records import Proposal
from .point_generation import SIGNIFICANT_DIGITS, iterate_initial_points, iterate_unique_proposals, sample_random_points

_SUGGESTIONS_PER_CANDIDATE = 3


def compute_batch_size(candidate_count: int) -> int:
    """Return a batch size that fills packs and leaves enough batches for TPE to adapt.

    It is independent of the cluster size, so that results are too.
    """
    return min(max(8, math.ceil(candidate_count / 10)), 256)


@dataclass(frozen=True)
class TpeSampler:
    """Proposes one batch at a time. The first batch is `search.initial`, filled up with random points."""

    spec: SweepSpec
    resolver: CandidateResolver
    objective: Objective

    def propose_batch(self, history: Sequence[Proposal], scores: Sequence[float | None]) -> list[Proposal]:
        """Return the next batch, which is empty if the search space is exhausted."""
        candidate_count = self.spec.search.candidates or 0
        batch_size = min(compute_batch_size(candidate_count), candidate_count - len(history))
        if history:
            suggestions = _suggest_points(self.spec, self.objective, history, scores)
        else:
            suggestions, batch_size = iterate_initial_points(self.spec), max(batch_size, len(self.spec.search.initial))
        batch_index = history[-1].batch_index + 1 if history else 0
        points = chain(islice(suggestions, _SUGGESTIONS_PER_CANDIDATE * batch_size), sample_random_points(self.spec))
        seen_ids = {proposal.id for proposal in history}
        proposals = iterate_unique_proposals(points, self.resolver, seen_ids, batch_index, stop_when_exhausted=True)
        return list(islice(proposals, batch_size))


def _suggest_points(
    spec: SweepSpec, objective: Objective, history: Sequence[Proposal], scores: Sequence[float | None]
) -> Iterator[dict[str, Any]]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    blocks = spec.blocks
    block_distribution = CategoricalDistribution(range(len(blocks)))
    warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
    sampler = optuna.samplers.TPESampler(
        seed=(spec.seed * 100_003 + len(history)) % 2**32,
        n_startup_trials=0,
        multivariate=True,
        group=True,
        constant_liar=True,
    )
    study = optuna.create_study(sampler=sampler, direction="minimize")
    for proposal, score in zip(history, scores, strict=True):
        block_index = find_block_index(blocks, proposal.point)
        params = {
            f"{block_index}/{name}": _encode_value(axis, proposal.point[name])
            for name, axis in blocks[block_index].items()
        }
        study.add_trial(
            optuna.trial.create_trial(
                params={"block": block_index} | params,
                distributions={"block": block_distribution}
                | {f"{block_index}/{name}": _build_distribution(axis) for name, axis in blocks[block_index].items()},
                value=math.inf if score is None else -objective.sign * score,
            )
        )
    while True:
        trial = study.ask({"block": block_distribution})
        block_index = trial.params["block"]
        yield {name: _suggest_value(trial, f"{block_index}/{name}", axis) for name, axis in blocks[block_index].items()}


def _get_choices(axis: Axis) -> tuple[list[Any], bool]:
    """Return the axis's values, and whether they are numbers, whose order TPE can use."""
    choices = list_axis_values(axis)
    is_ordinal = all(type(value) in (int, float) for value in choices)
    return sorted(choices) if is_ordinal else choices, is_ordinal


def _is_uniform_integer(axis: Range) -> bool:
    return axis.integer and axis.distribution == "uniform"


def _build_distribution(axis: Axis) -> BaseDistribution:
    if isinstance(axis, Range) and is_continuous(axis):
        is_log_scale = axis.scale == "log"
        if _is_uniform_integer(axis):
            return IntDistribution(int(axis.min), int(axis.max), is_log_scale)
        return FloatDistribution(0, 1)
    choices, is_ordinal = _get_choices(axis)
    return IntDistribution(0, len(choices) - 1) if is_ordinal else CategoricalDistribution(range(len(choices)))


def _encode_value(axis: Axis, value: Any) -> float:
    if isinstance(axis, Range) and is_continuous(axis):
        return value if _is_uniform_integer(axis) else axis.normalize_value(value)
    return find_value_index(_get_choices(axis)[0], value) or 0


def _suggest_value(trial: optuna.Trial, name: str, axis: Axis) -> Any:
    distribution = _build_distribution(axis)
    if isinstance(distribution, FloatDistribution) and isinstance(axis, Range):
        return axis.interpolate_value(trial.suggest_float(name, 0, 1), SIGNIFICANT_DIGITS)
    if isinstance(distribution, IntDistribution):
        number = trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
        return number if is_continuous(axis) else _get_choices(axis)[0][number]
    choices = _get_choices(axis)[0]
    return choices[trial.suggest_categorical(name, range(len(choices)))]
