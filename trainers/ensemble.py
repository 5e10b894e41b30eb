"""Combines members' logits into each candidate's predictions, for a single network or an ensemble."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .arrays import Array, cast_array, get_namespace, make_indices, take_indices
from .losses import OutputHead


class Ensemble(NamedTuple):
    """The members that predict for one candidate."""

    member_indices: list[int]
    uses_voting: bool


class Predictions(NamedTuple):
    """The outputs of several ensembles. Rows are the last axis."""

    loss: Array
    """[ensemble, row]"""
    prediction: Array
    """[ensemble, row]: a class index as a float, or a standardized value."""
    probabilities: Array
    """[ensemble, class, row]; the class axis is empty unless probabilities were requested."""

    def take_rows(self, row_indices: Array) -> Predictions:
        """Return the predictions for the rows at `row_indices`."""
        return Predictions(*(take_indices(field, row_indices, -1) for field in self))


def concatenate_predictions(parts: Sequence[Predictions], axis: int = -1) -> Predictions:
    """Return `parts` joined along the rows, or with `axis` 0 along the ensembles."""
    if len(parts) == 1:
        return parts[0]
    xp = get_namespace(parts[0].loss)
    return Predictions(*(xp.concatenate(field, axis=axis) for field in zip(*parts, strict=True)))


def predict_ensembles(
    head: OutputHead,
    chunks: Iterable[tuple[slice, Array]],
    ensembles: Sequence[Ensemble],
    y: Array,
    with_probabilities: bool = False,
    out_of_bag_mask: Array | None = None,
) -> Predictions:
    """Return each ensemble's predictions, and its losses against y [row].

    `chunks` yields row slices with their logits [member, output, row]. `out_of_bag_mask` [member, row] selects the
    members of an ensemble that predict each row; by default all do.
    """
    indices_by_group: dict[tuple[int, bool], list[int]] = defaultdict(list)
    for index, ensemble in enumerate(ensembles):
        indices_by_group[len(ensemble.member_indices), ensemble.uses_voting].append(index)
    groups = [
        (make_indices([ensembles[index].member_indices for index in group], y), uses_voting)
        for (_, uses_voting), group in indices_by_group.items()
    ]
    needs_outputs = any(member_count > 1 for member_count, _ in indices_by_group)
    has_probabilities = with_probabilities and head.class_count
    chunk_results = []
    for rows, logits in chunks:
        targets = head.encode_targets(y[rows], logits.dtype)
        outputs = head.loss.activation(logits) if needs_outputs else logits
        group_results = []
        for member_indices, uses_voting in groups:
            if member_indices.shape[1] == 1:
                z = decision_values = take_indices(logits, member_indices[:, 0])
                ensemble_outputs = head.loss.activation(z) if has_probabilities else z
            else:
                member_weights = None
                if out_of_bag_mask is not None:
                    member_weights = cast_array(out_of_bag_mask[:, rows][member_indices][:, :, None], logits.dtype)
                ensemble_outputs = decision_values = _average_members(outputs, member_indices, member_weights)
                z = head.loss.inverse_activation(ensemble_outputs)
                if uses_voting and head.class_count:
                    ensemble_outputs = decision_values = _compute_vote_fractions(
                        head, logits, ensemble_outputs, member_indices, member_weights
                    )
            probabilities = _compute_probabilities(head, ensemble_outputs) if has_probabilities else z[:, :0] * 0
            group_results.append(Predictions(head.loss.value(z, targets), head.predict(decision_values), probabilities))
        chunk_results.append(concatenate_predictions(group_results, axis=0))
    predictions = concatenate_predictions(chunk_results)
    if len(groups) == 1:
        return predictions
    order = make_indices(np.argsort([index for group in indices_by_group.values() for index in group]), y)
    return Predictions(*(take_indices(field, order) for field in predictions))


def _average_members(values: Array, member_indices: Array, member_weights: Array | None) -> Array:
    """Average values [member, output, row] over member_indices [ensemble, member]: [ensemble, output, row].

    Members are gathered, not masked, so that a NaN cannot propagate to another ensemble.
    """
    gathered = take_indices(values, member_indices.reshape(-1)).reshape(*member_indices.shape, *values.shape[1:])
    if member_weights is None:
        return gathered.mean(1)
    return (gathered * member_weights).sum(1) / member_weights.sum(1).clip(1, None)


def _compute_vote_fractions(
    head: OutputHead, logits: Array, mean_outputs: Array, member_indices: Array, member_weights: Array | None
) -> Array:
    """Return vote fractions [ensemble, output, row].

    `mean_outputs` is mixed in with weight 1 / (2 * member_count + 1), which breaks ties and cannot change a majority.
    """
    class_indices = get_namespace(logits).arange(head.class_count, device=logits.device)[:, None]
    votes = cast_array(head.predict(logits)[:, None] == class_indices, logits.dtype)
    fractions = _average_members(votes, member_indices, member_weights)
    tie_break_weight = 1 / (2 * member_indices.shape[1] + 1)
    mixture = fractions + tie_break_weight * (_compute_probabilities(head, mean_outputs) - fractions)
    return mixture[:, -head.output_count :]


def _compute_probabilities(head: OutputHead, outputs: Array) -> Array:
    """Return outputs [ensemble, output, row] as [ensemble, class, row], positive and with sum 1 over classes."""
    values = head.expand_to_classes(outputs).clip(get_namespace(outputs).finfo(outputs.dtype).tiny, None)
    return values / values.sum(1)[:, None]
