"""Cross-validation folds, row weights and the target transform, from a file to the workers' problem."""

import pickle

import numpy as np
import pandas as pd
import pytest

from sweeper.data import category_fitting
from sweeper.data.dataset_builder import load_dataset, read_raw_split
from sweeper.data.prediction_input import read_prediction_input
from sweeper.data.source import Source
from sweeper.data.splitting.fold_assignment import NOT_VALIDATED, assign_forward_folds, assign_stratified_folds
from sweeper.data.splitting.table import Column
from sweeper.driver.sweep_run import build_worker_context
from sweeper.errors import InputError
from tests.support import prepare_test_sweep

ROW_COUNT = 300


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(ROW_COUNT, 2)), columns=["a", "b"])
    return frame.assign(
        day=random.integers(0, 60, ROW_COUNT),
        site=random.integers(0, 12, ROW_COUNT),
        mass=random.integers(1, 9, ROW_COUNT) / 2,
        y=np.exp(frame.a + random.normal(size=ROW_COUNT)),
    )


@pytest.fixture
def create_source(tmp_path):
    def write_source(frame, **options):
        frame.to_csv(tmp_path / "rows.csv", index=False)
        return Source(str(tmp_path / "rows.csv"), "y", **options)

    return write_source


@pytest.mark.parametrize("seed", range(10))
def test_stratified_folds_balance_rows_and_classes(seed):
    random = np.random.default_rng(seed)
    fold_count, labels = int(random.integers(2, 21)), random.zipf(2, 200).astype(float)
    folds = assign_stratified_folds(Column("y", "category", labels), np.arange(200), fold_count, random)
    for mask in (labels > 0, *(labels == label for label in set(labels))):
        assert np.ptp(np.bincount(folds[mask], minlength=fold_count)) <= 1


@pytest.mark.parametrize("seed", range(10))
def test_uneven_groups_stay_whole_and_fill_every_fold(seed):
    random = np.random.default_rng(seed)
    keys = np.minimum(random.zipf(1.5, 300), 30)
    fold_count, target = min(len(set(keys)), 20), Column("y", "number", random.normal(size=300))
    folds = assign_stratified_folds(target, keys, fold_count, np.random.default_rng(0))
    assert set(folds) == set(range(fold_count))
    assert len(set(zip(keys, folds, strict=True))) == len(set(keys))
    assert (folds == assign_stratified_folds(target, -keys, fold_count, np.random.default_rng(0))).all()


@pytest.mark.parametrize("seed", range(10))
def test_forward_folds_are_consecutive_and_never_empty(seed):
    random = np.random.default_rng(seed)
    times = np.minimum(random.zipf(1.5, 200), 9) * random.choice([-1.0, 1.0])
    fold_count = int(random.integers(2, len(set(times))))
    folds = assign_forward_folds(times, np.arange(200), fold_count)
    for fold in range(NOT_VALIDATED, fold_count - 1):
        assert times[folds == fold].max() < times[folds == fold + 1].min()


@pytest.mark.parametrize("options", [{}, {"group": "site"}, {"time": "day"}, {"time": "day", "group": "site"}])
def test_folds_keep_the_test_rows_and_separate_dependent_rows(table, create_source, options):
    table["site"] = table.day // 3 + table.site % 2
    source = create_source(pd.concat([table, table[:20]]), fold_count=4, **options)
    dataset = load_dataset(source, 0)
    test_rows, validation_rows = (read_raw_split(source, 0, name)[0] for name in ("test", "validation"))
    assert test_rows.equals(read_raw_split(Source(source.source, "y", **options), 0, "test")[0])
    assert (dataset.validation is dataset.train) == ("time" not in options)
    assert len(dataset.train.y) + len(test_rows) == ROW_COUNT + 20 or len(options) == 2
    indices = np.concatenate([fold.validation_indices for fold in dataset.folds])
    assert sorted(indices) == list(range(len(validation_rows)))

    row_by_target = table.set_index(((table.y - dataset.target_center) / dataset.target_scale).astype(np.float32))
    for fold in dataset.folds:
        assert (np.diff(fold.train_indices) < 0).any()
        train = row_by_target.loc[dataset.train.y[fold.train_indices]]
        for held_out in (validation_rows.iloc[fold.validation_indices], test_rows):
            assert not set(train.index) & set(dataset.validation.y[fold.validation_indices])
            assert "group" not in options or not set(train.site) & set(held_out.site.astype(int))
            assert "time" not in options or train.day.max() < held_out.day.astype(int).min()


def test_own_validation_arrays_join_the_folds(tmp_path):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(150, 3)), random.integers(0, 2, 150)
    np.savez(tmp_path / "rows.npz", x_train=x[:100], y_train=y[:100], x_val=x[100:], y_val=y[100:])
    for name, expected_row_count in ((str(tmp_path / "rows.npz"), 130), ("circle", 1200)):
        holdout, dataset = (load_dataset(Source(name, fold_count=count), 0) for count in (None, 3))
        assert len(dataset.train.y) == expected_row_count
        assert (dataset.test.y == holdout.test.y).all()


def test_category_effects_of_a_fold_do_not_depend_on_its_targets(create_source, monkeypatch):
    monkeypatch.setattr(category_fitting, "MAX_TABLE_VALUES", 1)
    random = np.random.default_rng(0)
    codes = random.integers(0, 100, 1500)
    frame = pd.DataFrame({"city": [f"c{code}" for code in codes], "day": np.arange(1500) // 7})
    frame = frame.assign(z=random.normal(size=1500), y=random.normal(size=100)[codes] + random.normal(size=1500))

    def load_fold_inputs(frame):
        dataset = load_dataset(create_source(frame, fold_count=3, time="day", group="none", test=0), 0)
        assert dataset.input_shape == (category_fitting.MIN_INDICATORS + 3,)
        return [dataset.train.x[:, features] for features in dataset.fold_features]

    changed_frame = frame.assign(y=frame.y.where(~frame.day.between(150, 170), 0.5))  # within the second fold
    original_inputs, changed_inputs = load_fold_inputs(frame), load_fold_inputs(changed_frame)
    assert list(map(np.array_equal, original_inputs, changed_inputs, strict=True)) == [True, True, False]


def test_workers_receive_folds_weights_and_transform_with_one_copy_of_the_rows(table, create_source, tmp_path):
    create_source(table)
    data = {"source": "rows.csv", "target": "y", "weight": "mass", "target_transform": "log"}
    sweep = prepare_test_sweep({"data": data, "folds": 3}, tmp_path)
    context = pickle.loads(pickle.dumps(build_worker_context(sweep, None, None)))
    problem = context.problem
    assert context.validation is context.train
    assert (len(problem.folds), problem.target_transform, problem.target_center) == (3, "log", 0)
    assert [column["name"] for column in sweep.dataset.encoding["columns"]] == ["a", "b", "day", "site"]
    for name, split in (("validation", sweep.dataset.train), ("test", sweep.dataset.test)):
        rows, labels = read_raw_split(sweep.metadata.spec.build_data_source(), 0, name)
        assert problem.row_weights[name].tolist() == rows.mass.tolist()
        assert split.y * problem.target_scale == pytest.approx(labels, rel=1e-6)
    assert (
        load_dataset(
            create_source(table.assign(y=table.y.round()), target_transform="log", task="regression"), 0
        ).target_transform
        == "log1p"
    )


def test_each_setting_changes_the_fingerprint(table, create_source):
    options = [{}, {"fold_count": 3}, {"fold_count": 4}, {"weight": "mass"}, {"target_transform": "log"}]
    fingerprints = {load_dataset(create_source(table, drop=("mass",), **option), 0).fingerprint for option in options}
    fingerprints.add(load_dataset(create_source(table.assign(mass=table.mass + 1), weight="mass"), 0).fingerprint)
    assert len(fingerprints) == len(options) + 1


@pytest.mark.parametrize(
    ("columns", "options", "expected_error"),
    [
        ({}, {"fold_count": 15, "group": "site"}, "needs 15 groups of 'site' outside the test split"),
        ({}, {"fold_count": 15, "time": "site"}, "needs 16 distinct values of data.time"),
        ({}, {"fold_count": 3, "validation": 0.1}, "Remove data.validation"),
        ({"y": ["yes"] + ["no"] * (ROW_COUNT - 1)}, {"fold_count": 3}, "is 'no' in every training row of fold"),
        ({"mass": [1, -2] + [1] * (ROW_COUNT - 2)}, {"weight": "mass"}, "row 2: data.weight must be .* but is -2"),
        ({"mass": [1, None] + [1] * (ROW_COUNT - 2)}, {"weight": "mass"}, "row 2: data.weight .* but is missing"),
        ({"mass": "heavy"}, {"weight": "mass"}, "column 'mass', row 1"),
        ({"mass": None}, {"weight": "mass"}, "data.weight 'mass' has no numbers"),
        ({"mass": 0}, {"weight": "mass"}, "is 0 in every training row"),
        ({}, {"weight": "y"}, "cannot also be data.weight"),
        ({"y": np.linspace(-1, 1, ROW_COUNT)}, {"target_transform": "log"}, "row 1: .* 0 or more, not -1"),
        ({"y": np.arange(ROW_COUNT) % 3}, {"target_transform": "log"}, "or set data.task: regression"),
    ],
)
def test_invalid_data_is_an_error(table, create_source, columns, options, expected_error):
    with pytest.raises(InputError, match=expected_error):
        load_dataset(create_source(table.assign(**columns), **options), 0)


def test_test_file_needs_weights_and_must_not_repeat_cross_validated_rows(table, create_source, tmp_path):
    source = create_source(table[:200], weight="mass", fold_count=3, test=str(tmp_path / "test.csv"))
    table[200:].to_csv(source.test, index=False)
    assert load_dataset(source, 0).row_weights["test"].tolist() == table.mass[200:].tolist()
    for frame, expected_error in (
        (table[200:].drop(columns="mass"), "this file lacks"),
        (table[150:], "same features"),
    ):
        frame.to_csv(source.test, index=False)
        with pytest.raises(InputError, match=expected_error):
            load_dataset(source, 0)


@pytest.mark.parametrize("omitted_names", [[], ["y"], ["y", "mass"]])
def test_prediction_file_without_header_may_omit_the_weight(table, tmp_path, omitted_names):
    table.to_csv(tmp_path / "rows.csv", index=False, header=False)
    table.drop(columns=omitted_names).to_csv(tmp_path / "new.csv", index=False, header=False)
    source = Source(str(tmp_path / "rows.csv"), "y", header=tuple(table.columns), weight="mass")
    x = read_prediction_input(str(tmp_path / "new.csv"), load_dataset(source, 0).encoding).x
    assert np.corrcoef(x[:, 3], table.site)[0, 1] == pytest.approx(1)
