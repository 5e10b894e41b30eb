"""One fit of a user's loop under `folds`: a call per fold, in lockstep, so that they share one best epoch."""

from __future__ import annotations

import inspect
import json
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..file_archive import deserialize_files, serialize_files
from ..interface import FitRequest
from ..pack_state import get_fold_prefix
from .arguments import LoopInputs, average_metrics, parse_metrics
from .execution import LoopExecution
from .random_state import GlobalRngs, RandomStates, get_rng_state, set_rng_state
from .variables import find_module_rngs

_METRICS_PATH, _BEST_SCORES_PATH = "metrics.json", "best_scores.json"


@dataclass
class _Fold:
    execution: LoopExecution
    metrics: dict[str, float] | None
    """Of its last epoch. A fold that has ended keeps contributing them."""
    has_ended: bool = False
    process_state: tuple[RandomStates, dict[str, str], bool] | None = None
    """While another fold runs: its global RNGs, its module's RNGs, and torch's gradient mode."""


class FoldExecution:
    """Has the interface of `LoopExecution`. Each call draws the random numbers that it would draw alone."""

    def __init__(
        self, function: Callable[..., Any], inputs: LoopInputs, fit_request: FitRequest, returned_metric: str | None
    ) -> None:
        problem, directory = inputs.problem, inputs.output_directory
        saved = deserialize_files(fit_request.checkpoint) if fit_request.checkpoint else {}
        saved_metrics = json.loads(saved[_METRICS_PATH]) if saved else [None] * len(problem.folds)
        self._folds = []
        for index, metrics in enumerate(saved_metrics):
            fold_directory = directory and directory / get_fold_prefix(index, len(problem.folds))
            fold_inputs = replace(inputs, fold_index=index, output_directory=fold_directory)
            fold_request = replace(fit_request, checkpoint=saved.get(str(index)))
            self._folds.append(_Fold(LoopExecution(function, fold_inputs, fold_request, returned_metric), metrics))
        row_weights = problem.row_weights.get("validation")
        self._weights = [
            len(indices) if row_weights is None else float(row_weights[indices].sum()) for _, indices in problem.folds
        ]
        self._global_rngs = GlobalRngs(inputs.seed)
        self._module_variables: dict[str, Any] = getattr(inspect.unwrap(function), "__globals__", {})
        self._assigned_names: set[str] = set()
        self.epoch = 0
        """The epoch that all running folds have reached. They differ only while some are replayed."""
        self.checkpoint = fit_request.checkpoint
        self.best_scores: list[float | None] = json.loads(saved.get(_BEST_SCORES_PATH, b"[]"))
        """Each fold's score when `keep_best_scores` was last called."""

    @property
    def has_returned(self) -> bool:
        """Whether every call has returned its metrics, instead of yielding them."""
        return all(fold.execution.has_returned for fold in self._folds)

    def run_epoch(self) -> dict[str, float]:
        """Advance the folds with the lowest epoch, and return the mean metrics. Raise StopIteration at the end."""
        for fold in self._list_running_folds():
            if fold.execution.epoch == self.epoch:
                self._advance_fold(fold)
        fold_metrics = [fold.metrics for fold in self._folds if fold.metrics is not None]
        if len(fold_metrics) < len(self._folds):
            raise ValueError("the trainer yielded no metrics for one of the folds")
        if not (running_folds := self._list_running_folds()):
            raise StopIteration
        self.epoch = min(fold.execution.epoch for fold in running_folds)
        return average_metrics(fold_metrics, self._weights)

    def keep_best_scores(self, metric: str) -> None:
        """Set `best_scores` to each fold's last value of `metric`, or None where that is not finite."""
        scores = [(fold.metrics or {}).get(metric, math.nan) for fold in self._folds]
        self.best_scores = [score if math.isfinite(score) else None for score in scores]

    def update_checkpoint(self) -> None:
        """Replace `checkpoint`, unless a fold is past `epoch`, whose metrics resuming would then skip."""
        running_folds = self._list_running_folds()
        if any(fold.execution.epoch != self.epoch for fold in running_folds):
            return
        for fold in running_folds:
            with self._activate_fold(fold):
                fold.execution.update_checkpoint()
        checkpoints = [fold.execution.checkpoint for fold in self._folds]
        files = {str(index): checkpoint for index, checkpoint in enumerate(checkpoints) if checkpoint}
        documents = {_METRICS_PATH: [fold.metrics for fold in self._folds], _BEST_SCORES_PATH: self.best_scores}
        document_files = {path: json.dumps(document).encode() for path, document in documents.items()}
        self.checkpoint = serialize_files(files | document_files) if files else None

    def finish(self) -> None:
        """Run each fold's code after its last `yield`."""
        for fold in self._list_running_folds():
            with self._activate_fold(fold):
                fold.execution.finish()

    def close(self) -> None:
        """Run each fold's pending `finally` blocks, even if another's raises."""
        with ExitStack() as stack:
            for fold in reversed(self._folds):
                stack.callback(self._close_fold, fold)

    def _close_fold(self, fold: _Fold) -> None:
        with self._activate_fold(fold):
            fold.execution.close()

    def _list_running_folds(self) -> Sequence[_Fold]:
        return [fold for fold in self._folds if not fold.has_ended]

    def _advance_fold(self, fold: _Fold) -> None:
        previous_variables = None if fold.execution.epoch else dict(self._module_variables)
        with self._activate_fold(fold):
            try:
                fold.metrics = parse_metrics(fold.execution.run_epoch())
            except StopIteration:
                fold.has_ended = True
        if previous_variables is not None and not fold.execution.has_returned:
            self._check_module_variables(previous_variables)

    def _check_module_variables(self, previous_variables: dict[str, Any]) -> None:
        """Refuse a set-up that assigns a global, such as the model: it would train on every fold's validation rows."""
        names = {
            name
            for name, value in self._module_variables.items()
            if value is not previous_variables.get(name) and not isinstance(value, int | float | str)
        }
        if shared_names := sorted(names & self._assigned_names):
            raise ValueError(
                f"each fold assigns the global variable `{shared_names[0]}`, so all folds would share it; "
                "make it a local variable"
            )
        self._assigned_names |= names

    @contextmanager
    def _activate_fold(self, fold: _Fold) -> Iterator[None]:
        """Give the block the process-wide state that the fold left. Its `yield` may be inside `torch.no_grad`."""
        if fold.process_state:
            global_states, module_states, is_grad_enabled = fold.process_state
            self._global_rngs.set_states(global_states)
            for name, rng in find_module_rngs(self._module_variables).items():
                if name in module_states:
                    set_rng_state(rng, module_states[name])
            _swap_gradient_mode(is_grad_enabled)
        try:
            yield
        finally:
            rngs = find_module_rngs(self._module_variables)
            module_states = {name: get_rng_state(rng) for name, rng in rngs.items()}
            fold.process_state = self._global_rngs.get_states(), module_states, _swap_gradient_mode(True)


def _swap_gradient_mode(is_enabled: bool) -> bool:
    """Set torch's gradient mode if torch is imported, and return the previous one."""
    if (torch := sys.modules.get("torch")) is None:
        return True
    was_enabled = torch.is_grad_enabled()
    torch.set_grad_enabled(is_enabled)
    return was_enabled
