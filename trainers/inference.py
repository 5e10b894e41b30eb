"""Inference with one candidate's stored weights, for the final evaluation and for serving.

The built-in network runs in numpy, so that only a user's module imports torch.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from .arrays import Array, Arrays, Device, cast_array, get_device, get_namespace, to_device, to_numpy
from .ensemble import Ensemble, Predictions, concatenate_predictions, predict_ensembles
from .input_features import apply_input_transform
from .interface import PARAM_DEFAULTS, Params, Problem, Split
from .model import Model, ModuleFactory, move_rows, select_fold_features
from .network import Network, Rows, iterate_row_chunks
from .pack_state import deserialize_arrays, select_by_prefix
from .targets import TargetScaler


class _FoldModel:
    """The stored arrays of one fold. Without an input transform of its own, it has `shared_transform`."""

    def __init__(self, problem: Problem, index: int, arrays: Arrays, shared_transform: Arrays) -> None:
        self.index = index
        self.weights = {name: array for name, array in arrays.items() if "/" not in name}
        self.transform = select_by_prefix("input/", arrays) or shared_transform
        self.scaler = TargetScaler.from_arrays(problem, select_by_prefix("target/", arrays))


class StoredNetwork(NamedTuple):
    """One network of a candidate's model."""

    fold_index: int
    bag_index: int
    weights: Arrays
    """Without the member axis."""
    transform: Arrays
    scaler: TargetScaler
    input_shape: tuple[int, ...]
    module: Any
    """The user's `nn.Module` with these weights, or None for the built-in network."""
    arguments: Params
    """Those of the module's constructor."""


class TrainedModel:
    """One candidate's saved weights, on the CPU. With folds, it is the mean of all their networks."""

    def __init__(
        self,
        problem: Problem,
        params: Params,
        user_arguments: Params,
        weights: bytes,
        module_factory: ModuleFactory | None = None,
        device: Device = None,
    ) -> None:
        """With a torch `device`, the built-in network accepts tensors in the steps from `prepare_rows` on."""
        arrays = deserialize_arrays(weights)
        fold_arrays: list[Arrays] = []
        while selected := select_by_prefix(f"fold{len(fold_arrays)}/", arrays):
            fold_arrays.append(selected)
        fold_arrays = fold_arrays or [arrays]
        shared_transform = select_by_prefix("input/", fold_arrays[0])
        self._folds = [_FoldModel(problem, *pair, shared_transform) for pair in enumerate(fold_arrays)]
        self._model = Model(problem, PARAM_DEFAULTS | params, user_arguments, module_factory)
        self.head, self.params = self._model.head, self._model.params
        self.fold_indices = tuple(range(len(self._folds)))
        self.fold_groups = [(index,) for index in self.fold_indices] if problem.fold_features else [self.fold_indices]
        """The folds that read the same features."""
        self._has_user_module, self._device = module_factory is not None, "cpu" if module_factory else device
        self._dtype = dtype = next(array.dtype for array in self._folds[0].weights.values() if array.dtype.kind == "f")
        feature_count = len(problem.fold_features[0]) if problem.fold_features else int(np.prod(problem.input_shape))
        self._networks = [
            self._model.create_network(
                apply_input_transform(fold.transform, np.zeros((0, feature_count), dtype)), self._device
            )
            for fold in (self._folds if problem.fold_features else self._folds[:1])
        ]
        self._stacked_weights: dict[tuple[int, ...], Arrays] = {}

    def predict(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return class indices or values in the target's units [row], and probabilities [row, class]."""
        if not len(x):
            class_count = self._model.problem.class_count
            return np.zeros(0, np.int64 if class_count else np.float64), np.zeros((0, class_count))
        return self._predict_unlabeled(x, out_of_fold=False)

    def predict_out_of_fold(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the same for the validation split x, each row by the networks that did not train on it."""
        return self._predict_unlabeled(x, out_of_fold=True)

    @np.errstate(all="ignore")
    def predict_split(self, split: Split, out_of_fold: bool = False) -> Predictions:
        """Return the predictions, as those of one ensemble, in the units of y. See `predict_out_of_fold`."""
        problem, (x, y) = self._model.problem, split
        if not (out_of_fold and problem.folds):
            return self._predict_with_folds(self.fold_indices, x, y)
        row_indices = [fold.validation_indices for fold in problem.folds]
        parts = [
            self._predict_with_folds((fold_index,), x[indices], y[indices])
            for fold_index, indices in zip(self.fold_indices, row_indices, strict=True)
        ]
        return concatenate_predictions(parts).take_rows(np.argsort(np.concatenate(row_indices)))

    def prepare_rows(self, fold_index: int, x: Array) -> Rows:
        """Return what the networks of a fold read for the encoded rows x [row, feature]."""
        features = select_fold_features(self._model.problem, x, fold_index)
        inputs = apply_input_transform(self._folds[fold_index].transform, features)
        return move_rows(inputs, self._device) if isinstance(x, np.ndarray) else Rows(inputs.x, inputs.bin_positions)

    def compute_logits(self, fold_indices: tuple[int, ...], rows: Rows) -> Array:
        """Return the logits [member, output, row] of folds that read the same features."""
        if fold_indices not in self._stacked_weights:
            folds = [self._folds[index] for index in fold_indices]
            self._stacked_weights[fold_indices] = {
                name: to_device(np.concatenate([fold.weights[name] for fold in folds]), self._device)
                for name in folds[0].weights
            }
        return self._get_network(fold_indices[0]).compute_logits(self._stacked_weights[fold_indices], rows)

    def combine_logits(
        self, fold_indices: tuple[int, ...], chunks: Iterable[tuple[slice, Array]], y: Array
    ) -> Predictions:
        """Return the predictions of all members of these folds, from their logits for each slice of the rows."""
        params, scalers = self.params, [self._folds[index].scaler for index in fold_indices]
        scaler = scalers[0]
        if len(scalers) > 1 and not scaler.is_identity:  # convert all outputs to the first fold's scale
            scalings = np.repeat([(each.scale, each.center) for each in scalers], params["bags"], 0)
            factors, offsets = (
                to_device(array.astype(self._dtype), get_device(y))
                for array in ((scalings - (0, scaler.center)) / scaler.scale).T[:, :, None, None]
            )
            chunks = ((rows, logits * factors + offsets) for rows, logits in chunks)
        uses_voting = params["bag_combine"] == "vote" and params["bags"] > 1
        ensemble = Ensemble(list(range(len(scalers) * params["bags"])), uses_voting)
        targets = scaler.encode_targets(y) if isinstance(y, np.ndarray) else y
        predictions = predict_ensembles(self.head, chunks, [ensemble], targets, True)
        return predictions._replace(prediction=scaler.decode_outputs(predictions.prediction))

    def decode_predictions(self, predictions: Predictions) -> tuple[Array, Array]:
        """Return a result of `combine_logits` as that of `predict`."""
        problem, xp = self._model.problem, get_namespace(predictions.prediction)
        prediction = cast_array(predictions.prediction[0], xp.float64)
        probabilities = cast_array(predictions.probabilities[0].T, xp.float64)
        if problem.class_count:
            return cast_array(prediction, xp.int64), probabilities
        return prediction * problem.target_scale + problem.target_center, probabilities

    def list_networks(self) -> list[StoredNetwork]:
        """Return each fold's networks, in the order of the member axis."""
        networks = []
        for fold, bag_index in product(self._folds, range(self.params["bags"])):
            weights = {name: array[bag_index] for name, array in fold.weights.items()}
            network: Any = self._get_network(fold.index)
            shape, module, arguments = (math.prod(self._model.problem.input_shape),), None, {}
            if self._has_user_module:
                shape, module, arguments = network.batch_shape[1:], network.load_module(weights), network.arguments
            networks.append(
                StoredNetwork(fold.index, bag_index, weights, fold.transform, fold.scaler, shape, module, arguments)
            )
        return networks

    def _get_network(self, fold_index: int) -> Network:
        return self._networks[fold_index if self._model.problem.fold_features else 0]

    def _predict_with_folds(self, fold_indices: tuple[int, ...], x: np.ndarray, y: np.ndarray) -> Predictions:
        if not self._model.problem.fold_features:
            return self.combine_logits(fold_indices, self._iterate_logits(fold_indices, x), y)
        fold_logits = [np.concatenate([z for _, z in self._iterate_logits((index,), x)], 2) for index in fold_indices]
        return self.combine_logits(fold_indices, [(slice(None), np.concatenate(fold_logits))], y)

    def _iterate_logits(self, fold_indices: tuple[int, ...], x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the logits of folds that read the same features."""
        rows, network = self.prepare_rows(fold_indices[0], x), self._get_network(fold_indices[0])
        for chunk in iterate_row_chunks(len(x), network.count_row_values(len(fold_indices) * self.params["bags"])):
            yield chunk, to_numpy(self.compute_logits(fold_indices, Rows(*(array[chunk] for array in rows))))

    def _predict_unlabeled(self, x: np.ndarray, out_of_fold: bool) -> tuple[np.ndarray, np.ndarray]:
        return self.decode_predictions(self.predict_split((x, np.ones(len(x), np.int64)), out_of_fold))
