"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from sweeper import SweepClassifier, SweepRegressor

ARGUMENTS = {"fixed": {"hidden": [8], "epochs": 8, "optimizer": "adam"}, "folds": 2}
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Repeating a row instead of weighting it changes the folds and the minibatches, as in MLPClassifier with SGD."
    ),
}


@parametrize_with_checks(
    [
        estimator_type({"learning_rate": [0.03, 0.1]}, **ARGUMENTS)
        for estimator_type in (SweepClassifier, SweepRegressor)
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
    xfail_strict=True,
)
def test_estimator_passes_check(estimator, check):
    check(estimator)
