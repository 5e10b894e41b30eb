"""Calls the user's `tester` with the winner's kept files and the test rows."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..file_archive import deserialize_files
from ..interface import FitRequest
from ..pack_state import get_fold_prefix, select_by_prefix
from .arguments import LoopInputs, average_metrics, parse_metrics, parse_returned_value
from .output_directory import OutputDirectory, restore_files
from .random_state import GlobalRngs


def run_tester(
    function: Callable[..., Any], inputs: LoopInputs, fit_request: FitRequest, temporary_directory: Path | None
) -> dict[str, float]:
    """Return the finite test metrics, without a prefix `test_`. With folds, they are the mean of a call per fold."""
    files = deserialize_files(fit_request.best_weights) if fit_request.best_weights else {}
    fold_count, global_rngs, fold_metrics = len(inputs.problem.folds) or 1, GlobalRngs(inputs.seed), []
    with closing(OutputDirectory(temporary_directory, None)) as directory, global_rngs.seed_torch_on_import():
        for index in range(fold_count):
            restore_files(directory.path, select_by_prefix(get_fold_prefix(index, fold_count), files))
            arguments = replace(inputs, fold_index=index, output_directory=directory.path).build_arguments(function)
            global_rngs.seed()
            returned = function(copy.deepcopy(fit_request.user_arguments), **arguments)
            values = parse_returned_value(returned, inputs.problem.objective.metric_name, "tester")
            fold_metrics.append(parse_metrics(values, "tester must return"))
    means = average_metrics(fold_metrics, None)
    return {name.removeprefix("test_"): value for name, value in means.items() if math.isfinite(value)}
