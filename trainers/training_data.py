"""A worker's training and validation rows, and the cache of their transformed forms."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .arrays import Device
from .input_features import InputSettings, InputTransform, apply_input_transform, fit_input_transform
from .inputs import NetworkInputs
from .interface import Fold, Problem, Split
from .model import move_rows, select_fold_features

_MAX_CACHED_BYTES = 2**28
"""Of the splits' x, summed over the cached transforms. One transform is cached whatever its size."""


class PreparedInputs(NamedTuple):
    """The splits under one input transform."""

    transform: InputTransform
    train_inputs: NetworkInputs
    train_rows: Any
    """In the form that the backend reads."""
    validation_rows: Any


class TrainingData:
    """The splits of a problem on `device`: a torch device, or None for the CPU kernel."""

    def __init__(
        self, problem: Problem, train: Split, validation: Split, device: Device, thread_count: int = 1
    ) -> None:
        self.problem, self.train, self.validation = problem, train, validation
        self.device, self.thread_count = device, thread_count
        self.folds = list(problem.folds) or [Fold(np.arange(len(train[1])), np.arange(len(validation[1])))]
        """Without cross-validation, the splits themselves are the only fold."""
        self._inputs_by_settings: dict[InputSettings, list[PreparedInputs]] = {}

    def prepare_inputs(self, settings: InputSettings) -> list[PreparedInputs]:
        """Return each fold's inputs. They are one object, unless the folds read different features."""
        cache = self._inputs_by_settings
        if settings not in cache:
            variant_count = len(self.problem.fold_features) or 1
            entry_bytes = variant_count * (self.train[0].nbytes + self.validation[0].nbytes)
            while cache and (len(cache) + 1) * entry_bytes > _MAX_CACHED_BYTES:
                del cache[next(iter(cache))]
            variants = [self._transform_splits(settings, index) for index in range(variant_count)]
            cache[settings] = variants * (len(self.folds) // variant_count)
        return cache[settings]

    def _transform_splits(self, settings: InputSettings, fold_index: int) -> PreparedInputs:
        train_x = select_fold_features(self.problem, self.train[0], fold_index)
        transform = fit_input_transform(train_x, settings)
        train_inputs = apply_input_transform(transform, train_x)
        validation_rows = train_rows = self._prepare_rows(train_inputs)
        if self.validation[0].__array_interface__ != self.train[0].__array_interface__:  # not the same memory
            validation_x = select_fold_features(self.problem, self.validation[0], fold_index)
            validation_rows = self._prepare_rows(apply_input_transform(transform, validation_x))
        return PreparedInputs(transform, train_inputs, train_rows, validation_rows)

    def _prepare_rows(self, inputs: NetworkInputs) -> Any:
        if self.device is not None:
            return move_rows(inputs, self.device)
        from .kernel.rows import KernelRows

        return KernelRows(inputs)
