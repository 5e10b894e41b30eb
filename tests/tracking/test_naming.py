"""Keys are valid in MLflow, stored digests are stable, and messages contain no credentials."""

import os
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from sweeper.redaction import redact_uri
from sweeper.results.ranking import CandidateResult, get_sort_key
from sweeper.store.records import EpochMetrics
from sweeper.tracking.candidate_run import build_order_key, compute_point_digest
from sweeper.tracking.error_messages import describe_error
from sweeper.tracking.naming import to_best_metric_key, to_key
from trainers.objective import Objective

NAMES = st.text(min_size=1, max_size=300) | st.text("./a \n", min_size=1)
NUMBERS = st.floats(allow_nan=False, allow_subnormal=False)


@given(NAMES)
def test_to_key_returns_valid_distinct_keys(name):
    for key in (to_key(name), to_best_metric_key(name), f"seed_1/{to_key(name)}"):
        _validate_metric_name(key)
    assert to_key(name) != to_key(name + "%")


@given(st.lists(st.tuples(NUMBERS, NUMBERS), max_size=8), st.sampled_from(["min", "max"]))
def test_order_key_sorts_in_ranking_order(scores, goal):
    header = SimpleNamespace(objective=Objective("score", goal))
    candidates = [CandidateResult(str(index), {}, "finished", [], [], True, *pair) for index, pair in enumerate(scores)]
    actual_order = sorted(candidates, key=lambda result: build_order_key(header, result))
    assert actual_order == sorted(
        candidates, key=lambda result: (get_sort_key(header, result.score, result.loss), result.id)
    )


@pytest.mark.parametrize(
    "uri",
    [
        "https://ada:hunter2@127.0.0.1:9/mlflow",
        "https://hunter2@127.0.0.1:9",
        "postgresql+psycopg2://ada:p@ss/hunter2?@127.0.0.1:9/mlflow",
        "postgresql+psycopg2://127.0.0.1:9/mlflow?connect_timeout=1&password=hunter2",
        "postgresql+psycopg2://127.0.0.1:9/mlflow?password=a@b#hunter2",
    ],
)
def test_credentials_are_redacted(uri):
    os.environ["MLFLOW_TRACKING_URI"] = uri
    for text in (redact_uri(uri), describe_error(OSError(f"cannot reach {uri}, tried twice"))):
        assert "hunter2" not in text
        assert "127.0.0.1:9" in text


@pytest.mark.parametrize(
    "uri",
    [
        "s3://bucket/a@b.csv",
        "data/what?.csv",
        "http://127.0.0.1:9/#/experiments/1/runs?viewStateShareKey=best",
    ],
)
def test_redact_uri_keeps_paths_and_routes(uri):
    assert redact_uri(uri) == uri


def test_digests_equal_those_of_release_72fa5de():
    assert compute_point_digest(EpochMetrics(3, 1700000000123, {"val_loss": 0.1, "é": float("nan")})) == "33ae9b21"
    assert to_key("top-1 (%)") == "top-1_____0ec95bb5"
