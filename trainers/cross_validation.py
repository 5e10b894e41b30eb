"""Trains a copy of a pack's members on each fold, and pools their predictions of the validation rows."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from .arrays import Array, Arrays, to_device, to_numpy
from .ensemble import Ensemble, Predictions, concatenate_predictions
from .input_features import InputSettings
from .interface import PackTooLargeError
from .model import Model
from .network import Network
from .pack_state import add_prefix, get_fold_prefix, select_by_prefix
from .training_data import TrainingData
from .training_loop import Member, TrainingLoop


class CrossValidation:
    """One `TrainingLoop` per fold, in lockstep. Weights and moments are named with their fold's prefix."""

    def __init__(
        self,
        data: TrainingData,
        model: Model,
        seed: int,
        members: Sequence[Member],
        checkpoints: Sequence[tuple[Sequence[int], Arrays]],
        is_divisible: bool,
    ) -> None:
        """Raises PackTooLargeError if the members do not fit the device and `is_divisible`."""
        self._data, self.loops = data, list[TrainingLoop]()
        self._prefixes = [get_fold_prefix(index, len(data.folds)) for index in range(len(data.folds))]
        self.fitted_arrays: Arrays = {}
        """What is stored beside every fit's weights: the input transforms and target scalers."""
        self.trainable_names: list[str] = []
        fold_inputs = data.prepare_inputs(InputSettings.from_params(model.params))
        for index, (prefix, inputs) in enumerate(zip(self._prefixes, fold_inputs, strict=True)):
            if not index or inputs is not fold_inputs[0]:
                network = model.create_network(inputs.train_inputs, data.device)
                self.fitted_arrays |= add_prefix(f"{prefix}input/", inputs.transform)
            if not index and is_divisible and data.device is not None:
                self._check_pack_size(network, members)
            saved = [(member_indices, select_by_prefix(prefix, arrays)) for member_indices, arrays in checkpoints]
            self.loops.append(TrainingLoop(data, model, network, inputs, index, seed, members, saved))
            self.fitted_arrays |= add_prefix(f"{prefix}target/", self.loops[-1].scaler.to_arrays())
            self.trainable_names += [prefix + name for name in network.trainable_names]
        row_order = np.argsort(np.concatenate([fold.validation_indices for fold in data.folds]))
        self._row_order = to_device(row_order, data.device) if data.problem.folds else None

    def train_epoch_(self, epoch: int) -> Array:
        """Train epoch 1, 2, … and return the training loss and accuracy [2, member], as means over the folds."""
        return sum(loop.train_epoch_(epoch) for loop in self.loops) / len(self.loops)

    def predict_validation_rows(
        self, ensembles: Sequence[Ensemble], with_probabilities: bool, weights: Arrays | None = None
    ) -> Predictions:
        """Return each validation row's prediction by its fold's networks, with `weights` or the current ones."""
        predictions = concatenate_predictions(
            [
                loop.predict_validation_rows(
                    ensembles, with_probabilities, weights and select_by_prefix(prefix, weights)
                )
                for prefix, loop in zip(self._prefixes, self.loops, strict=True)
            ]
        )
        return predictions if self._row_order is None else predictions.take_rows(self._row_order)

    def get_weights(self, member_indices: Sequence[int]) -> Arrays:
        """Return a copy of the members' weights, on the device."""
        weights: Arrays = {}
        for prefix, loop in zip(self._prefixes, self.loops, strict=True):
            weights |= add_prefix(prefix, loop.backend.get_weights(member_indices))
        return weights

    def get_checkpoint(self, member_indices: Sequence[int]) -> dict[str, np.ndarray]:
        """Return a copy of the members' weights and moments, on the host."""
        arrays = self.get_weights(member_indices)
        for prefix, loop in zip(self._prefixes, self.loops, strict=True):
            arrays |= add_prefix(prefix, loop.backend.get_moments(member_indices))
        return {name: to_numpy(array) for name, array in arrays.items()}

    def retain_members(self, member_indices: Sequence[int]) -> None:
        """Remove all other members."""
        for loop in self.loops:
            loop.retain_members(member_indices)

    def _check_pack_size(self, network: Network, members: Sequence[Member]) -> None:
        from .device import compute_member_limit

        weight_count = sum(array.size for array in network.initialize_weights(members[0].params, 0, 0).values())
        member_bytes = weight_count * len(self._data.folds) * self._data.train[0].itemsize
        limits = network.get_member_limit(), compute_member_limit(network.device, member_bytes)
        if len(members) > (member_limit := min(limit or len(members) for limit in limits)):
            raise PackTooLargeError(member_limit)
