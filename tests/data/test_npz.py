import numpy as np
import pytest

from sweeper.data.dataset_builder import load_dataset
from sweeper.data.prediction_input import read_prediction_input
from sweeper.data.source import Source
from sweeper.errors import InputError
from sweeper.runtime.schema import get_inputs

X = np.random.default_rng(0).normal(size=(60, 3)) * [1e-6, 1, 1e6]
Y = np.arange(60) % 3


@pytest.fixture
def write_archive(tmp_path):
    def write_archive(name="data.npz", **arrays):
        np.savez(tmp_path / name, **arrays)
        return str(tmp_path / name)

    return write_archive


def test_flat_rows_are_scaled_per_column(write_archive):
    dataset = load_dataset(Source(write_archive(X=X, y=Y)), 0)
    assert (dataset.classes, dataset.input_shape, get_inputs(dataset.encoding)) == ([0, 1, 2], (3,), (3,))
    assert dataset.train.x.std(axis=0) == pytest.approx(1, abs=1e-4)
    assert read_prediction_input(write_archive("new.npz", rows=X[:4]), dataset.encoding).x.shape == (4, 3)


@pytest.mark.parametrize("labels", [Y[:, None], np.eye(3)[Y], Y.astype(np.float32)])
def test_labels_can_be_column_one_hot_or_floats(write_archive, labels):
    expected = load_dataset(Source(write_archive(x=X, y=Y)), 0).fingerprint
    assert load_dataset(Source(write_archive(x=X, answer=labels), "answer"), 0).fingerprint == expected


def test_color_images_are_encoded_channels_first(write_archive):
    images = np.random.default_rng(0).integers(0, 256, (60, 8, 6, 3), np.uint8)
    dataset = load_dataset(Source(write_archive(x_train=images[9:], y_train=Y[9:], x_test=images[:9], y_test=Y[:9])), 0)
    assert (dataset.input_shape, get_inputs(dataset.encoding)) == ((3, 8, 6), (8, 6, 3))
    assert np.allclose(dataset.test.x.reshape(9, 3, 8, 6) * 255, images[:9].transpose(0, 3, 1, 2))


def test_archive_can_be_validation_file(write_archive):
    source = Source(
        write_archive(x=X[:40], y=X[:40, 1]),
        validation=write_archive("validation.npz", x=X[40:], y=X[40:, 1]),
    )
    dataset = load_dataset(source, 0)
    assert (dataset.task, len(dataset.validation.y)) == ("regression", 20)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X, "b": Y}, "needs the arrays x and y, but has a, b"),
        ({"x": X, "y": Y[1:]}, "each of the 60 rows"),
        ({"x": X, "y": Y.astype(object)}, "astype"),
        ({"x": np.where(np.isin(X, X[4, 2]), np.inf, X), "y": Y}, "column '2', row 5: 'inf' is infinite"),
        ({"x": np.where(np.isin(X, X[4, 2]), np.nan, X)[:, None], "y": Y}, "row 5, value 3 is missing"),
        ({"x": X, "y": np.where(Y == 2, np.nan, Y)}, "row 3: the target is missing"),
    ],
)
def test_malformed_archive_error_names_cause(write_archive, arrays, message):
    with pytest.raises(InputError, match=message):
        load_dataset(Source(write_archive(**arrays)), 0)
