"""The division of an epoch's rows into batches, and the translation of images."""

from __future__ import annotations

from .arrays import Array, get_namespace


def compute_batch_boundaries(row_count: int, batch_size: int | str, allow_single_row: bool) -> list[int]:
    """Return the start index of each batch, followed by `row_count`.

    Without `allow_single_row`, a last batch of one row is merged into the previous batch.
    """
    rows_per_batch = row_count if isinstance(batch_size, str) else batch_size
    starts = list(range(0, row_count, rows_per_batch))
    if not allow_single_row and rows_per_batch > 1 and len(starts) > 1 and row_count - starts[-1] == 1:
        starts.pop()
    return [*starts, row_count]


def shift_images(x: Array, offsets: Array, image_shape: tuple[int, ...]) -> Array:
    """Return the flat images x [row, feature] shifted by offsets [row, 2], with the edge pixels repeated."""
    xp, (channel_count, height, width) = get_namespace(x), image_shape
    line_indices, column_indices = (
        (xp.arange(size, device=x.device) - offsets[:, axis, None]).clip(0, size - 1)
        for axis, size in enumerate((height, width))
    )
    plane_indices = xp.arange(len(x) * channel_count, device=x.device).reshape(len(x), -1, 1, 1)
    indices = (plane_indices * height + line_indices[:, None, :, None]) * width + column_indices[:, None, None]
    return x.take(indices).reshape(x.shape)
