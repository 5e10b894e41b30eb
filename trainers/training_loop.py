"""The built-in training loop for one fold: it plans each epoch for a backend, and predicts the validation rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import random_streams
from .arrays import Array, Arrays, to_device
from .backend import Backend, EpochPlan, TrainingSetup
from .batching import compute_batch_boundaries
from .ensemble import Ensemble, Predictions, predict_ensembles
from .interface import Params, count_optimizer_moments
from .model import Model
from .network import Network
from .pack_state import MemberSettings, PackState, restore_members_
from .schedule import Schedule
from .targets import TargetScaler, compute_training_weights
from .training_data import PreparedInputs, TrainingData


class Member(NamedTuple):
    """One network of a pack. Each fold has its own copy."""

    params: Params
    bag: int


class TrainingLoop:
    """Trains members that share a network, a loss, an optimizer, their rows and a batch size."""

    def __init__(
        self,
        data: TrainingData,
        model: Model,
        network: Network,
        inputs: PreparedInputs,
        fold_index: int,
        seed: int,
        members: Sequence[Member],
        checkpoints: Sequence[tuple[Sequence[int], Arrays]],
    ) -> None:
        """`checkpoints` pairs member indices with the weights and moments that they resume from."""
        fold, params = data.folds[fold_index], model.params
        self._data, self._model, self._network, self._inputs = data, model, network, inputs
        self._seed = random_streams.derive_fold_seed(seed, fold_index)
        self.train_indices = fold.train_indices[: params["train_size"]].astype(np.int64)
        self._validation_indices = fold.validation_indices.astype(np.int64)
        self.scaler = TargetScaler.fit(data.problem, data.train[1][fold.train_indices])
        self._validation_targets = to_device(
            self.scaler.encode_targets(data.validation[1][self._validation_indices]), data.device
        )
        self._bag_count = max(member.bag for member in members) + 1
        self._setup = TrainingSetup(
            params,
            model.head,
            inputs.train_rows,
            self.scaler.encode_targets(data.train[1]),
            self._compute_row_weights(),
            compute_batch_boundaries(len(self.train_indices), params["batch_size"], network.supports_single_row_batch),
            data.problem.input_shape,
            data.thread_count,
        )
        self._set_members(members)
        state = self._initialize_state()
        for member_indices, saved in checkpoints:
            restore_members_(state.weights | state.moments, member_indices, saved)
        self.backend = self._create_backend(state)
        self.has_unsaved_state = False
        """Whether training has changed an attribute of a user's module, which no checkpoint holds."""

    def train_epoch_(self, epoch: int) -> Array:
        """Train epoch 1, 2, … and return the mean loss and accuracy [2, member] of its batches, before their steps."""
        row_count, max_shift = len(self.train_indices), self._model.params["shift"]
        order = random_streams.draw_row_order(self._seed, epoch, row_count)
        shifts = random_streams.draw_image_shifts(self._seed, epoch, row_count, max_shift)[order] if max_shift else None
        rates = self._schedule.compute_learning_rates(epoch)
        self._network.start_epoch(self._seed, epoch)
        plan = EpochPlan(self.train_indices[order], shifts, rates, (epoch - 1) * len(rates))
        python_state = self._network.describe_state()
        totals = self.backend.train_epoch_(plan)
        self.has_unsaved_state |= self._network.describe_state() != python_state
        return totals / row_count

    def predict_validation_rows(
        self, ensembles: Sequence[Ensemble], with_probabilities: bool, weights: Arrays | None = None
    ) -> Predictions:
        """Return the predictions for the fold's validation rows, of `weights` or of the current ones."""
        chunks = self.backend.iterate_logits(self._inputs.validation_rows, self._validation_indices, weights)
        predictions = predict_ensembles(
            self._model.head, chunks, ensembles, self._validation_targets, with_probabilities
        )
        return predictions._replace(prediction=self.scaler.decode_outputs(predictions.prediction))

    def predict_out_of_bag(self, ensemble: Ensemble, weights: Arrays) -> tuple[Predictions, np.ndarray]:
        """Predict training rows with the bags whose sample excludes them. Return the indices of those rows too."""
        mask = self._draw_bootstrap_counts()[1 : len(ensemble.member_indices) + 1] == 0
        row_indices, device = self.train_indices[mask.any(0)], self._data.device
        if not len(row_indices):
            return Predictions(*[row_indices] * 3), row_indices
        chunks = self.backend.iterate_logits(self._inputs.train_rows, row_indices, weights)
        y, mask = to_device(self._setup.targets[row_indices], device), to_device(mask[:, mask.any(0)], device)
        predictions = predict_ensembles(self._model.head, chunks, [ensemble], y, out_of_bag_mask=mask)
        return predictions._replace(prediction=self.scaler.decode_outputs(predictions.prediction)), row_indices

    def retain_members(self, member_indices: Sequence[int]) -> None:
        """Remove all other members."""
        self._set_members([self._members[index] for index in member_indices])
        self.backend.retain_members(member_indices)

    def _set_members(self, members: Sequence[Member]) -> None:
        self._members = members
        self._schedule = Schedule([member.params for member in members], len(self._setup.boundaries) - 1)

    def _draw_bootstrap_counts(self) -> np.ndarray:
        row_count = len(self.train_indices)
        return np.stack(
            [random_streams.draw_bootstrap_counts(self._seed, bag, row_count) for bag in range(self._bag_count)]
        )

    def _compute_row_weights(self) -> np.ndarray | None:
        """Return [bag, row]. A bootstrap sample is a weight on each row's loss, so that members share their batches."""
        x, y = self._data.train
        weights = compute_training_weights(
            self._data.problem, self._model.params["class_weight"], y, self.train_indices
        )
        if weights is None and self._bag_count == 1:
            return None
        row_weights = np.zeros((self._bag_count, len(y)), x.dtype)
        row_weights[:, self.train_indices] = self._draw_bootstrap_counts()
        if weights is not None:
            row_weights *= weights
        return row_weights

    def _initialize_state(self) -> PackState:
        members, network, dtype = self._members, self._network, self._data.train[0].dtype
        indices_by_initialization: dict[tuple, list[int]] = {}
        for index, (params, bag) in enumerate(members):
            key = (bag, *(params[name] for name in ("init", "init_scale", "bias_init", "frequency_scale")))
            indices_by_initialization.setdefault(key, []).append(index)
        weights: Arrays = {}
        for indices in indices_by_initialization.values():
            params, bag = members[indices[0]]
            for name, array in network.initialize_weights(params, self._seed, bag).items():
                if name not in weights:
                    shape = (len(members), *array.shape)
                    weights[name] = np.empty(shape, dtype if array.dtype.kind == "f" else array.dtype)
                weights[name][indices] = array
        moments = {
            f"{name}/{index}": np.zeros(weights[name].shape, dtype)
            for name in network.trainable_names
            for index in range(count_optimizer_moments([member.params for member in members]))
        }
        keys = [random_streams.draw_dropout_key(self._seed, bag) for bag in range(self._bag_count)]
        row_count = len(self.train_indices)
        settings = [MemberSettings.from_params(params, row_count, bag, keys[bag]) for params, bag in members]
        return PackState(settings, weights, moments)

    def _create_backend(self, state: PackState) -> Backend:
        if self._data.device is None:
            from .kernel_backend import KernelBackend

            return KernelBackend(self._setup, state, self._inputs.train_inputs)
        from .torch_backend import TorchBackend

        return TorchBackend(self._network, self._setup, state)
