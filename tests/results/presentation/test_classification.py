import random

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support, precision_score, recall_score

import sweeper
from sweeper.data.dataset_builder import read_raw_split
from sweeper.results.formatting import format_spread, shorten_labels
from tests.report.support import extract_figures
from tests.support import run_inline
from trainers.probability_curves import compute_probability_curves


@pytest.mark.parametrize(("weight", "ensemble"), [(None, False), ("w", True)])
def test_classification_entry_describes_the_served_model_on_the_test_rows(tmp_path, weight, ensemble):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1000), "w": rng.integers(1, 5, 1000)})
    frame.assign(y=np.where(frame.x + rng.normal(size=1000) > 1.7, "fraud", "ok")).to_csv(
        tmp_path / "rows.csv", index=False
    )
    data, fixed = {"source": "rows.csv", "target": "y", "weight": weight}, {"epochs": 8, "learning_rate": 0.05}
    run_inline({"data": data, "fixed": fixed, "metric": "val_auc", "ensemble": ensemble, "replicates": 2}, tmp_path)
    results = sweeper.results_of("sweep", tmp_path / ".sweeper")
    rows, labels = read_raw_split(results.spec.build_data_source(), 0, "test")
    entry, weights = results.to_json()["classification"], rows.w if weight else None
    expected = precision_recall_fscore_support(labels, results.predict(rows), average=None, sample_weight=weights)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert [each[name] for each in entry["classes"]] == pytest.approx(values)

    probabilities, is_fraud = results.predict_proba(rows)[:, 0], labels == "fraud"
    for point in entry["precision_recall"][::20]:
        is_predicted = probabilities >= point["threshold"] - 1e-6
        expected = [score(is_fraud, is_predicted, sample_weight=weights) for score in (precision_score, recall_score)]
        assert [point["precision"], point["recall"]] == pytest.approx(expected)
    bins = entry["calibration"]["bins"]
    for name, values in (("probability", probabilities), ("frequency", is_fraud)):
        assert sum(each[name] * each["fraction"] for each in bins) == pytest.approx(
            np.average(values, weights=weights), 1e-5
        )
    star = extract_figures(results)["Precision and recall of “fraud”"]["data"][-1]
    assert (star["x"], star["y"]) == ([entry["classes"][0]["recall"]], [entry["classes"][0]["precision"]])


def test_calibration_of_three_classes_follows_the_top_class():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1, 1], 50_000)
    y = (rng.random((50_000, 1)) > probabilities.cumsum(1)).sum(1)
    bins = compute_probability_curves(probabilities, y, 1, None)["calibration"]
    assert [each["frequency"] for each in bins] == pytest.approx([each["probability"] for each in bins], abs=0.025)


def test_spread_has_no_exponent_beside_a_whole_number():
    assert list(map(format_spread, [3612.4, 99.7, 12.0, 1.0, 0.00123])) == ["3,612", "100", "12", "1.0", "0.0012"]


def test_shortened_labels_stay_distinct():
    rng = random.Random(0)
    for _ in range(200):
        labels = list({"".join(rng.choices(["a" * 9, "b", " ", "c" * 20], k=4)) for _ in range(12)})
        shortened = shorten_labels(labels, 16)
        assert len(set(shortened)) == len(labels)
        assert max(map(len, shortened)) <= 16
