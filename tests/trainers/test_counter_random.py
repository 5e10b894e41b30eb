"""Dropout draws are uniform, and independent along each of their coordinates."""

import numpy as np
import pytest
import torch

from trainers.counter_random import compute_threshold, draw_bits, is_kept

COORDINATES = np.ix_(*(np.arange(size) for size in (4, 16, 4, 64, 64)))
"""Dropout key, step, layer, row and unit."""
MAX_STANDARD_SCORE = 4.5


@pytest.mark.parametrize("keep_prob", [0.1, 0.5, 0.9])
def test_masks_have_the_keep_probability_and_no_autocorrelation(keep_prob):
    masks = is_kept(*COORDINATES, compute_threshold(keep_prob))
    standardized = (masks - keep_prob) / (keep_prob * (1 - keep_prob)) ** 0.5
    samples = [standardized]
    for axis in range(masks.ndim):
        values = standardized.swapaxes(0, axis)
        samples += [values[lag:] * values[:-lag] for lag in (1, 2, 3, 8, 32) if lag < len(values)]
    for sample in samples:
        assert abs(sample.mean()) * sample.size**0.5 < MAX_STANDARD_SCORE


def test_keep_probability_one_keeps_every_unit():
    assert is_kept(*COORDINATES, compute_threshold(1)).all()


def test_ints_arrays_and_tensors_give_equal_draws():
    coordinates = np.random.default_rng(0).integers(2**32, size=(5, 100))
    expected = [draw_bits(*column) for column in coordinates.T.tolist()]
    assert draw_bits(*coordinates).tolist() == draw_bits(*torch.tensor(coordinates)).tolist() == expected
