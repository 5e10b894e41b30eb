"""Samples a fraction of a sweep's training, from which a peer's time is estimated."""

import math
import random
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

Params = dict[str, Any]
_COST_NEUTRAL_NAMES = ("learning_rate", "lambda", "init_scale")


class PeerReport(NamedTuple):
    """The result of a peer's run. Seconds are wall-clock time with all cores busy."""

    scores: list[float]
    """The best validation accuracy of each candidate that was trained."""
    omitted_seconds: float = 0.0
    """The estimated time of the training that was left out. Start-up is in the measured time, once."""
    compile_seconds: float = 0.0


def group_candidates(candidates: list[Params], ignored_names: Collection[str]) -> list[list[Params]]:
    """Return the groups of candidates whose parameters are equal except for `ignored_names`."""
    groups = defaultdict(list)
    for params in candidates:
        groups[repr([item for item in sorted(params.items()) if item[0] not in ignored_names])].append(params)
    return list(groups.values())


def sample_workload(candidates: list[Params], fraction: float) -> list[tuple[Params, float]]:
    """Return a stratified sample of `candidates`, each with the factor by which to scale its training time.

    Every group of equal cost is represented. If that exceeds `fraction`, the sample trains fewer epochs.
    """
    workload = []
    for group in group_candidates(candidates, _COST_NEUTRAL_NAMES):
        sample_size, epoch_count = math.ceil(fraction * len(group)), group[0]["epochs"]
        sampled_epoch_count = math.ceil(epoch_count * min(1, fraction * len(group)))
        weight = len(group) * epoch_count / (sample_size * sampled_epoch_count)
        sample = random.Random(0).sample(group, sample_size)
        workload += [(params | {"epochs": sampled_epoch_count}, weight) for params in sample]
    return sorted(workload, key=lambda item: -item[0]["epochs"] * item[0]["bags"])
