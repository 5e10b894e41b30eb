"""Properties of quantile scaling and of the bins."""

import numpy as np
import pytest

from trainers.input_features import InputSettings, apply_input_transform, fit_input_transform


def draw_columns(seed, row_count=2000):
    """Return a heavy-tailed column, one of mostly zeros, a count, a binary column and a constant."""
    rng = np.random.default_rng(seed)
    columns = [
        rng.lognormal(0, 2, row_count),
        rng.exponential(size=row_count) * (rng.random(row_count) < 0.05),
        rng.poisson(1.5, row_count),
        rng.random(row_count) < 0.3,
        np.ones(row_count),
    ]
    return np.stack(columns, 1).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
def test_quantile_scaling_is_monotonic_and_standardized_and_skips_binary_columns(seed):
    x = draw_columns(seed)
    inputs = apply_input_transform(fit_input_transform(x, InputSettings(True, 0, False)), x)
    assert inputs.numeric_indices.tolist() == [0, 1, 2]
    assert (inputs.x[:, 3:] == x[:, 3:]).all()
    assert inputs.x[:, :3].mean(0) == pytest.approx(0, abs=1e-4)
    assert inputs.x[:, :3].std(0) == pytest.approx(1, abs=1e-4)
    assert (np.diff(np.take_along_axis(inputs.x, x.argsort(0), 0), axis=0) >= 0).all()
    assert np.quantile(inputs.x[:, 0], [0.025, 0.5, 0.975]) == pytest.approx([-1.96, 0, 1.96], abs=0.03)


@pytest.mark.parametrize("bin_count", [1, 2, 3, 16, 64])
def test_column_of_mostly_zeros_gets_all_its_bins(bin_count):
    x = draw_columns(bin_count)
    inputs = apply_input_transform(fit_input_transform(x, InputSettings(False, bin_count, False)), x)
    assert inputs.bin_counts.tolist() == [bin_count, bin_count, min(bin_count, len(np.unique(x[:, 2])) - 1)]
    assert inputs.bin_positions.min(0).tolist() == [0, 0, 0]
    assert inputs.bin_positions.max(0).tolist() == inputs.bin_counts.tolist()


def test_rows_are_transformed_independently_and_clipped_to_the_fitted_range():
    x = draw_columns(0)
    transform = fit_input_transform(x, InputSettings(True, 8, False))
    expected, new_rows = apply_input_transform(transform, x), np.stack([x[7], x.max(0) * 1e6])
    actual = apply_input_transform(transform, new_rows)
    assert actual.x[0].tolist() == expected.x[7].tolist()
    assert actual.x[1, :3].tolist() == expected.x[:, :3].max(0).tolist()
    assert actual.bin_positions.tolist() == [expected.bin_positions[7].tolist(), expected.bin_counts.tolist()]
