import subprocess
import sys

import numpy as np
import pytest

from sweeper.data.dataset_builder import load_dataset, read_raw_split
from sweeper.data.source import Source
from sweeper.errors import InputError
from sweeper.runtime.encoding import encode_rows


def test_load_digits_returns_images_in_unit_range():
    dataset = load_dataset(Source("digits"), 0)
    assert (dataset.input_shape, dataset.classes) == ((1, 8, 8), list(range(10)))
    assert (dataset.train.x.min(), dataset.train.x.max()) == (0, 1)
    assert [len(rows.y) for rows in (dataset.train, dataset.validation, dataset.test)] == [1078, 360, 359]
    rows, labels = read_raw_split(Source("digits"), 0, "test")
    assert np.array_equal(encode_rows(dataset.encoding, rows), dataset.test.x)
    assert np.array_equal(labels, dataset.test.y)


def test_load_digits_imports_no_slow_library():
    script = (
        "import sys; from sweeper.data.dataset_builder import load_dataset, Source; load_dataset(Source('digits'), 0); "
        "assert not {'sklearn', 'pandas', 'pyarrow', 'pooch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


@pytest.mark.parametrize("name", ["digits", "circle"])
def test_seed_determines_rows(name):
    first, again, other = (load_dataset(Source(name), seed).fingerprint for seed in (0, 0, 1))
    assert first == again != other


def test_circle_labels_follow_unit_circle_up_to_noise():
    x, y = load_dataset(Source("circle"), 0).train
    assert x.shape == (200, 2)
    assert 0.9 < (((x**2).sum(axis=1) >= 1) == y).mean() < 1


def test_zero_test_fraction_gives_no_test_split():
    assert load_dataset(Source("digits", test=0), 0).test is None


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (Source("digits", target="y"), "remove data.target"),
        (Source("mnist", drop=("a",)), "remove data.drop"),
        (Source("digits", task="regression"), "remove data.task"),
        (Source("circle", validation=0.3), "remove data.validation"),
        (Source("digits", validation=0), "above 0"),
        (Source("digits", validation=0.5, test=0.5), "less than 1"),
        (Source("digits", test="/rows.csv"), "a fraction or a .npz"),
    ],
)
def test_inapplicable_options_are_refused(source, message):
    with pytest.raises(InputError, match=message):
        load_dataset(source, 0)
