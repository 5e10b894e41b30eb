"""A fit with folds: what each fold's networks see, and how they predict together."""

import numpy as np
import pytest

from tests.trainers.toy_problems import make_problem
from trainers.inference import TrainedModel
from trainers.pack_state import deserialize_arrays, select_by_prefix, serialize_arrays

EMBEDDING_PARAMS = {"hidden": [5], "scaling": "quantile", "bins": 4, "frequencies": 2, "optimizer": "adamw"}


def train_weights(problem, params, backend_name="cpu"):
    return deserialize_arrays(problem.train_configurations([params], device=backend_name)[0].best_weights)


@pytest.mark.parametrize("class_count", [0, 3])
def test_fold_is_independent_of_its_validation_targets(class_count, backend_name):
    problem = make_problem(class_count).add_folds(3)
    params = problem.resolve_params(**EMBEDDING_PARAMS, epochs=1, class_weight="balanced" if class_count else None)
    expected = train_weights(problem, params, backend_name)
    problem.train[1][problem.problem.folds[1].validation_indices] = 2
    actual = train_weights(problem, params, backend_name)
    changed_names = [name for name in expected if not np.array_equal(actual[name], expected[name])]
    assert {name.partition("/")[0] for name in changed_names} == {"fold0", "fold2"}


@pytest.mark.parametrize("fold_features", [(), [[0, 1, 2], [0, 1, 3], [0, 1, 4]]], ids=["shared", "per_fold"])
@pytest.mark.parametrize("class_count", [0, 3])
def test_model_is_mean_of_fold_networks(class_count, fold_features):
    problem = make_problem(class_count).add_folds(3).replace_fields(fold_features=fold_features, target_center=-50.0)
    params = problem.resolve_params(**EMBEDDING_PARAMS, bags=2)
    arrays, x = train_weights(problem, params), problem.train[0]
    fold_outputs = []
    for index in range(3):
        fold_arrays = select_by_prefix("fold0/input/", arrays)
        fold_arrays = {f"input/{name}": array for name, array in fold_arrays.items()}
        fold_arrays |= select_by_prefix(f"fold{index}/", arrays)
        single_problem = problem.replace_fields(folds=(), fold_features=fold_features[index : index + 1]).problem
        single_model = TrainedModel(single_problem, params, {}, serialize_arrays(fold_arrays))
        fold_outputs.append(single_model.predict(x)[bool(class_count)])
    model = TrainedModel(problem.problem, params, {}, serialize_arrays(arrays))
    assert model.predict(x)[bool(class_count)] == pytest.approx(np.mean(fold_outputs, 0))
    for fold, outputs in zip(problem.problem.folds, fold_outputs, strict=True):
        rows = fold.validation_indices
        assert model.predict_out_of_fold(x)[bool(class_count)][rows] == pytest.approx(outputs[rows])


@pytest.mark.parametrize("transform", [None, "log1p"])
def test_target_without_negative_values_gets_finite_non_negative_predictions(transform):
    problem = make_problem(0, dtype=np.float32).add_folds(2)
    center = 0.0 if transform else 0.7
    problem.train[1][:] = (problem.train[1].clip(0) - center) / 3
    problem = problem.replace_fields(target_center=center, target_transform=transform)
    params = problem.resolve_params(epochs=10)
    model = TrainedModel(problem.problem, params, {}, serialize_arrays(train_weights(problem, params)))
    predictions, _ = model.predict(problem.train[0] * 1000)
    assert np.isfinite(predictions).all()
    assert 0 <= predictions.min() < 1e-6
