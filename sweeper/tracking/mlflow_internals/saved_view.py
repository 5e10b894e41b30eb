"""The saved view that opens an experiment on a sorted leaderboard. A browser test guards its undocumented format.

Reason: MLflow has no API for saved views.
Fallback: a link to a view that MLflow cannot read opens the default run table.
"""

import json
import re
from typing import Any

from ...store.records import SweepMetadata
from ..candidate_scores import get_aggregate_keys
from ..entities import CURRENT_TAG, ENSEMBLE_WEIGHT_TAG, ORDER_TAG, OWNER_TAG, STATE_TAG
from ..naming import to_best_metric_key, to_key

_VIEW_TAG_PREFIX = "mlflow.sharedViewState."
_OWNER_FILTER = re.compile(rf"tags\.`{re.escape(OWNER_TAG)}` = '(\w+)'")
_MAX_PARAM_COLUMN_COUNT = 20
_RUN_NAME_COLUMN = "attributes.`Run Name`"


def build_view_tags(metadata: SweepMetadata, view_key: str, view_name: str, owner_id: str) -> dict[str, str]:
    """Return the experiment tags for a view of the current runs of `owner_id`."""
    view = {"name": view_name, "createdAt": 0, "state": json.dumps(_build_view_state(metadata, owner_id))}
    return {_VIEW_TAG_PREFIX + view_key: json.dumps(view), "mlflow.experimentKind": "custom_model_development"}


def get_view_owner_ids(experiment_tags: dict[str, str]) -> dict[str, str]:
    """Return the owner id by view key, for the views that `build_view_tags` made."""
    return {
        key.removeprefix(_VIEW_TAG_PREFIX): match[1]
        for key, value in experiment_tags.items()
        # Users' copies of a view have its filter, but a creation time.
        if key.startswith(_VIEW_TAG_PREFIX) and '"createdAt": 0,' in value and (match := _OWNER_FILTER.search(value))
    }


def _build_view_state(metadata: SweepMetadata, owner_id: str) -> dict[str, Any]:
    spec = metadata.spec
    best_key = to_best_metric_key(metadata.metric)
    score_key = get_aggregate_keys(metadata)[0] if spec.seed_count > 1 else best_key
    param_keys = [to_key(name) for name in spec.swept_names[:_MAX_PARAM_COLUMN_COUNT]]
    curve_names = dict.fromkeys(
        [metadata.metric, *(() if not metadata.trainer_type.uses_builtin_loop else ("val_loss", "train_loss"))]
    )
    charts: list[dict[str, Any]] = [
        {"type": "LINE", "metricKey": to_key(name), "xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0}
        for name in curve_names
    ]
    if param_keys:
        charts.append(
            {
                "type": "PARALLEL",
                "selectedParams": param_keys,
                "selectedMetrics": [best_key if spec.finalists else score_key],
                "showAllRuns": True,
            }
        )
    columns = [
        f"metrics.`{score_key}`",
        *([f"metrics.`{best_key}`"] if spec.finalists else []),  # the other candidates have no mean
        *([f"tags.`{ENSEMBLE_WEIGHT_TAG}`"] if spec.ensemble else []),
        *(f"params.`{key}`" for key in param_keys),
        f"tags.`{STATE_TAG}`",
        "metrics.`best_epoch`",
    ]
    columns = list(dict.fromkeys(columns))
    sections = {"LINE": ("Curves by epoch", len(curve_names)), "PARALLEL": ("Parameters", 1)}
    return {
        "searchFilter": f"tags.`{CURRENT_TAG}` = 'true' AND tags.`{OWNER_TAG}` = '{owner_id}'",
        "orderByKey": f"tags.`{ORDER_TAG}`",
        "orderByAsc": True,
        "selectedColumns": columns,
        "columnWidths": {f"tags.`{ENSEMBLE_WEIGHT_TAG}`": 190},
        "columnOrder": [_RUN_NAME_COLUMN, *columns],  # the duration, which cannot be hidden, comes last
        "globalLineChartConfig": {"xAxisKey": "step", "lineSmoothness": 0, "selectedXAxisMetricKey": ""},
        "runsHiddenMode": "FIRST_10_RUNS",
        "compareRunSections": [
            {"uuid": kind, "name": name, "display": True, "isReordered": True, "columns": column_count}
            for kind, (name, column_count) in sections.items()
        ],
        "compareRunCharts": [
            chart | {"uuid": f"chart-{index}", "metricSectionId": chart["type"], "isGenerated": False, "deleted": False}
            for index, chart in enumerate(charts)
        ],
    }
