"""Grid and random search, whose candidates depend only on the sweep file."""

import random
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from ..spec.candidates import CandidateResolver
from ..spec.initial_points import find_initial_block
from ..spec.search_space import Axis, Range, is_continuous, iterate_grid_points
from ..spec.sweep_spec import SweepSpec
from ..store.records import Proposal

SIGNIFICANT_DIGITS = 4


def propose_grid(spec: SweepSpec, resolver: CandidateResolver) -> list[Proposal]:
    """Return one proposal per distinct candidate of the grid."""
    points = chain(iterate_initial_points(spec), iterate_grid_points(spec.blocks))
    return list(iterate_unique_proposals(points, resolver, set()))


def propose_initial(spec: SweepSpec, resolver: CandidateResolver) -> list[Proposal]:
    """Return the proposals of `search.initial`, with which every search begins."""
    return list(iterate_unique_proposals(iterate_initial_points(spec), resolver, set()))


def iterate_initial_points(spec: SweepSpec) -> Iterator[dict[str, Any]]:
    """Yield the points of `search.initial`. An omitted parameter takes each of its grid values, or a random one."""
    for index, point in enumerate(spec.search.initial):
        block = find_initial_block(spec.blocks, point, spec.search.method)
        assert block is not None
        block = block | {name: [value] for name, value in point.items()}
        if spec.search.method == "grid":
            yield from iterate_grid_points([block])
        else:
            yield {
                name: _sample_axis(axis, random.Random(f"{spec.seed}/initial/{index}/{name}"), None)
                for name, axis in block.items()
            }


def propose_random(spec: SweepSpec, resolver: CandidateResolver, candidate_count: int) -> list[Proposal]:
    """Return `candidate_count` proposals, or fewer if the space is exhausted. A larger count extends the list."""
    points = chain(iterate_initial_points(spec), sample_random_points(spec))
    proposals = iterate_unique_proposals(points, resolver, set(), stop_when_exhausted=True)
    return list(islice(proposals, candidate_count))


def sample_random_points(spec: SweepSpec) -> Iterator[dict[str, Any]]:
    """Yield random points indefinitely, from equally likely blocks.

    Each parameter has a separate random stream, so the order of parameters in the file has no effect.
    """
    parameter_streams = {name: random.Random(f"{spec.seed}/{name}") for block in spec.blocks for name in block}
    block_stream = random.Random(spec.seed)
    while True:
        block = spec.blocks[int(block_stream.random() * len(spec.blocks))]
        yield {
            name: _sample_axis(axis, parameter_streams[name], spec.search.probabilities.get(name))
            for name, axis in block.items()
        }


def iterate_unique_proposals(
    points: Iterable[dict[str, Any]],
    resolver: CandidateResolver,
    seen_ids: set[str],
    batch_index: int = 0,
    stop_when_exhausted: bool = False,
) -> Iterator[Proposal]:
    """Yield a proposal for each point whose candidate id is not in `seen_ids`, and add the id to it.

    With `stop_when_exhausted`, stop after a long sequence of consecutive duplicates.
    """
    duplicate_count = 0
    for point in points:
        candidate = resolver.resolve(point)
        if candidate.id not in seen_ids:
            seen_ids.add(candidate.id)
            duplicate_count = 0
            yield Proposal(candidate.id, candidate.params, point, batch_index)
        elif stop_when_exhausted and (duplicate_count := duplicate_count + 1) > 2000 + 20 * len(seen_ids):
            return


def _sample_axis(axis: Axis, stream: random.Random, probabilities: list[float] | None) -> Any:
    if probabilities and isinstance(axis, list):
        return stream.choices(axis, probabilities)[0]
    fraction = stream.random()
    if not isinstance(axis, Range):
        return axis[int(fraction * len(axis))]
    if not is_continuous(axis):
        return axis.get_grid_value(int(fraction * (axis.count or 1)))
    if axis.integer:  # widened by 0.5 on each side, so that the bounds are as likely as interior values
        widened_axis = axis.model_copy(update={"min": axis.min - 0.499, "max": axis.max + 0.499})
        return widened_axis.interpolate_value(fraction, SIGNIFICANT_DIGITS)
    return axis.interpolate_value(fraction, SIGNIFICANT_DIGITS)
