"""The sweep file that `sweeper init` writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sweeper.planning.sweep_template import write_sweep_template
from sweeper.planning.template_recipe import DataProfile, build_recipe, list_split_options
from sweeper.spec.candidates import MAX_WEIGHT_COUNT, count_weights
from sweeper.spec.loader import load_spec
from sweeper.spec.parameters import PARAMETERS
from sweeper.spec.search_space import list_axis_values
from tests.support import prepare_test_sweep, run_inline


def generate_rows(row_count, compute_target, column_count=3):
    """Return normal columns x0, x1, … and the column y of `compute_target(x, noise)`."""
    random = np.random.default_rng(0)
    x = random.normal(size=(row_count, column_count)).round(4)
    return pd.DataFrame(x).add_prefix("x").assign(y=compute_target(x, random.normal(size=row_count)))


def prepare_template(rows, directory, *overrides):
    """Write `rows` and their sweep file, and return the prepared sweep."""
    rows.to_csv(directory / "rows.csv", index=False)
    path = write_sweep_template(str(directory / "rows.csv"), "y", directory / "rows.yaml")
    return prepare_test_sweep(path.read_text(), directory, overrides)


@pytest.mark.parametrize(
    ("source", "expected_path"),
    [("rows.csv", "rows.yaml"), ("rows.csv.gz", "rows.yaml"), ("rows.v2.csv.zip", "rows.v2.yaml")],
)
def test_default_output_path_omits_format_and_compression_suffixes(tmp_path, monkeypatch, source, expected_path):
    monkeypatch.chdir(tmp_path)
    rows = [{"x": index * 7 % 23 + 0.5, "label": "ab"[index * 5 % 19 > 9]} for index in range(80)]
    pd.DataFrame(rows).to_csv(source, index=False)
    assert write_sweep_template(source, "label", None) == Path(expected_path)
    assert load_spec(Path(expected_path))[0].data.source == source


@pytest.mark.parametrize(
    ("compute_target", "expected_metric"),
    [
        (lambda x, noise: x[:, 0] + noise, "val_rmse"),
        (lambda x, noise: x[:, 0] + noise > 0, "val_auc"),
        (lambda x, noise: x[:, 0] + noise > 2.3, "val_average_precision"),
        (lambda x, noise: np.digitize(x[:, 0] + noise, [0, 2]), "val_loss"),
    ],
)
def test_template_sweeps_regularization_with_folds_and_a_metric_for_the_task(tmp_path, compute_target, expected_metric):
    spec = prepare_template(generate_rows(600, compute_target), tmp_path).metadata.spec
    assert (spec.metric, spec.folds, spec.ensemble, spec.data.test) == (expected_metric, 5, True, 0.1)
    for name in ("learning_rate", "weight_decay", "keep_prob"):
        assert any(len(block.get(name, ())) > 1 for block in spec.blocks)


@pytest.mark.parametrize(
    ("compute_target", "expected_transform"),
    [
        pytest.param(lambda x, noise: np.exp(10 + x.sum(1) * 0.7 + 0.3 * noise), "log", id="multiplicative"),
        pytest.param(lambda x, noise: np.exp(1 + x.sum(1) * 0.7 + 0.3 * noise).round(), "log", id="zeros"),
        pytest.param(lambda x, noise: np.exp(x.sum(1) * 0.7 + 0.3 * noise) - 0.5, None, id="negative"),
        pytest.param(lambda x, noise: 20 + x.sum(1) + noise, None, id="symmetric"),
        pytest.param(lambda x, noise: 10 + 2 * x[:, 0] + np.exp(2 + noise), None, id="skewed noise"),
    ],
)
def test_log_transform_is_chosen_only_where_it_validates_better(tmp_path, compute_target, expected_transform):
    spec = prepare_template(generate_rows(1000, compute_target), tmp_path).metadata.spec
    assert spec.data.target_transform == expected_transform


@pytest.mark.parametrize(
    "rows",
    [
        pytest.param(generate_rows(6, lambda x, noise: noise), id="six rows"),
        pytest.param(generate_rows(60, lambda x, noise: np.where(noise == noise.max(), 2, noise > 0)), id="rare class"),
        pytest.param(generate_rows(60, lambda x, noise: noise == noise.max()), id="one positive row"),
        pytest.param(generate_rows(60, lambda x, noise: noise >= np.sort(noise)[-2]), id="two positive rows"),
        pytest.param(generate_rows(40, lambda x, noise: noise > 0, column_count=100), id="more columns than rows"),
        pytest.param(generate_rows(80, lambda x, noise: noise, column_count=12) > 0, id="no numeric column"),
    ],
)
def test_template_runs_on_unusual_tables(tmp_path, rows):
    results = run_inline(prepare_template(rows, tmp_path, "epochs=1"), tmp_path)
    assert {candidate.state for candidate in results.candidates} == {"finished"}
    assert np.isfinite(results.best.score)


def test_image_template_sweeps_shift_and_neither_bins_nor_rescales_pixels(tmp_path):
    spec = load_spec(write_sweep_template("digits", None, tmp_path / "digits.yaml"))[0]
    assert (spec.metric, spec.blocks[0]["shift"]) == ("val_accuracy", [0, 1])
    assert not {"bins", "scaling"} & {name for section in (spec.fixed, *spec.blocks) for name in section}


def test_source_with_its_own_validation_rows_keeps_its_split(tmp_path):
    path = write_sweep_template("circle", None, tmp_path / "circle.yaml")
    dataset = prepare_test_sweep(path.read_text()).dataset
    assert (len(dataset.train.y), len(dataset.validation.y), dataset.folds) == (200, 1000, [])


@pytest.mark.parametrize("seed", range(30))
def test_recipe_is_valid_for_any_size(seed):
    random = np.random.default_rng(seed)
    row_count, feature_count = (int(10 ** random.uniform(0.3, limit)) for limit in (7.5, 4.3))
    numeric_count, class_count = int(random.integers(feature_count + 1)), int(random.choice([0, 2, 10, 1000]))
    recipe = build_recipe(DataProfile(row_count, feature_count, numeric_count, class_count, is_image=False))
    fold_count = list_split_options(row_count)[0][0] or 1
    for block in recipe.blocks.values():
        values = {name: list_axis_values(axis)[-1] for name, axis in block.items()} | recipe.fixed
        assert all(PARAMETERS[name].parse_value(value) == value for name, value in values.items())
        sizes = feature_count, values["hidden"], class_count or 1, numeric_count, values.get("bins", 0)
        assert fold_count * count_weights(*sizes) <= MAX_WEIGHT_COUNT
