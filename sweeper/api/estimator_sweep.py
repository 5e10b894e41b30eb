"""Translates an estimator's parameters into a sweep, and the sweep's results into `cv_results_`."""

import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ..data.source import PLACEHOLDERS
from ..errors import InputError
from ..planning.sweep_template import build_sweep_content
from ..results.results import Results
from .estimator_data import TrainingRows
from .request import SweepRequest, build_request, format_overrides

_DEFAULT_FOLD_COUNT = 5
_RESERVED_DATA_KEYS = ("source", "target", "task")


def build_estimator_request(params: Mapping[str, Any], rows: TrainingRows, task: str, seed: int) -> SweepRequest:
    """Return the sweep for an estimator's `params`. Without a search space, it is that of `sweeper init`."""
    for name in ("fixed", "settings"):
        if not isinstance(params[name], Mapping | None):
            raise InputError(f"{name} must be a dict, not {params[name]!r:.80}")
    if not isinstance(params["folds"], Real | None):
        raise InputError(f"folds must be a number, not {params['folds']!r:.80}; pass groups to fit for grouped folds")
    settings = dict(params["settings"] or {})
    data = _merge_data_settings(settings.pop("data", {}), rows.settings | {"task": task})
    values = {name: params[name] for name in ("folds", "metric", "ensemble")}
    values |= {"seed": seed, "time_limit": _format_duration(params["time_limit"])}
    settings = {name: value for name, value in values.items() if value is not None} | settings
    if data.get("validation") is not None:
        settings.setdefault("folds", None)

    content: dict[str, Any] = {"data": data, "folds": _DEFAULT_FOLD_COUNT, "sweep": params["search_space"]}
    if params["search_space"] is None:
        content = _build_default_content({"data": data, "folds": settings.get("folds")}, rows)
    if params["candidates"] is not None:
        content["search"] = {"method": "random", "candidates": params["candidates"]}
    request = build_request(content | settings, {"source": rows.rows})
    request.overrides.extend(format_overrides("fixed", params["fixed"] or {}))
    return request


def _build_default_content(content: dict[str, Any], rows: TrainingRows) -> dict[str, Any]:
    """Return the sweep that `init` writes for the rows, with the `data` and `folds` of `content`."""
    request = build_request(content, {"source": rows.rows})
    source = request.load_spec()[0].build_data_source(request.in_memory_rows)
    assert source is not None
    default_content = build_sweep_content(source)
    data = default_content["data"] | content["data"] | {"source": PLACEHOLDERS["source"]}
    if leak_names := [name for name in default_content["data"].get("drop", ()) if name not in source.drop]:
        data["drop"] = [*source.drop, *leak_names]
        warnings.warn(
            f"Columns that copy the target are left out: {', '.join(map(repr, leak_names))}. To train on one, "
            f"declare its type, as in settings={{'data': {{'columns': {{{leak_names[0]!r}: 'number'}}}}}}.",
            stacklevel=5,
        )
    return default_content | {"data": data}


def _merge_data_settings(configured: Any, derived: dict[str, Any]) -> dict[str, Any]:
    """Return the `data` section from the user's and that which the arguments of `fit` imply. It has no test split."""
    if not isinstance(configured, Mapping):
        raise InputError(f"settings['data'] must be a dict, not {configured!r:.80}; pass the rows to fit")
    if keys := [key for key in configured if key in (*_RESERVED_DATA_KEYS, *derived) and key != "columns"]:
        raise InputError(f"the arguments of fit determine data.{keys[0]}, so remove it from settings")
    data = {"test": 0} | derived | dict(configured)
    if "columns" in derived and isinstance(data["columns"], Mapping):
        data["columns"] = derived["columns"] | dict(data["columns"])
    return data


def _format_duration(duration: Any) -> Any:
    """Return a number of seconds with its unit, and any other value as it is."""
    return f"{float(duration):f}s" if isinstance(duration, Real) and not isinstance(duration, bool) else duration


def build_cv_results(results: Results) -> dict[str, Any]:
    """Return the columns of a table of the candidates, best first. `mean_test_score` is higher for better ones."""
    candidates, names = results.candidates, results.spec.swept_names
    scores = np.array([candidate.score for candidate in candidates], float)
    params = [{name: candidate.params[name] for name in names if name in candidate.params} for candidate in candidates]
    return {
        "params": params,
        **{f"param_{name}": np.fromiter((row.get(name) for row in params), object) for name in names},
        "mean_test_score": scores if results.goal == "max" else -scores,
        "rank_test_score": np.arange(1, len(candidates) + 1),
        results.metric: scores.copy(),
        "best_epoch": np.array([candidate.epoch or 0 for candidate in candidates]),
        "state": [candidate.state for candidate in candidates],
        "training_seconds": np.array([candidate.training_seconds for candidate in candidates]),
    }
