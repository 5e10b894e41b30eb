"""The counter-based random number generator from which every backend draws its dropout masks.

The functions use integer operators only, and no intermediate value reaches 2**63. So they accept Python ints, int64
arrays and int64 tensors, which broadcast, and the CPU kernel's 32-bit vectors. Keys and counters are in [0, 2**32).
"""

from __future__ import annotations

from typing import Any

_MASK = 2**32 - 1
_DRAW_BIT_COUNT = 24


def _hash_counter(key: Any, counter: Any) -> Any:
    """Return a 32-bit hash of key XOR counter. The constants are from Wellons's hash-prospector."""
    bits = key ^ counter
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) & _MASK
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & _MASK
    return bits ^ (bits >> 15)


def compute_threshold(keep_prob: float) -> int:
    """Return the `threshold` that keeps a unit with probability `keep_prob`, rounded to a multiple of 2**-24."""
    return round(keep_prob * 2**_DRAW_BIT_COUNT)


def compute_layer_key(dropout_key: Any, step: Any, layer: Any) -> Any:
    """Return the key of one mask. `step` counts from 0 at the start of training, and `layer` 0 is the input."""
    return _hash_counter(_hash_counter(_hash_counter(dropout_key, 0x61C88647), step), layer)


def compute_row_key(layer_key: Any, row: Any) -> Any:
    """Return the key of the row with index `row` in its batch."""
    return _hash_counter(layer_key, row)


def draw_unit_bits(row_key: Any, unit: Any) -> Any:
    """Return a uniform integer in [0, 2**24) for the unit with index `unit`."""
    return _hash_counter(row_key, unit) >> (32 - _DRAW_BIT_COUNT)


def draw_bits(dropout_key: Any, step: Any, layer: Any, row: Any, unit: Any) -> Any:
    """Return the draw of one entry of the inputs of `layer`. Dropout keeps it if the draw is below the threshold."""
    return draw_unit_bits(compute_row_key(compute_layer_key(dropout_key, step, layer), row), unit)


def is_kept(dropout_key: Any, step: Any, layer: Any, row: Any, unit: Any, threshold: Any) -> Any:
    """Return whether dropout keeps one entry of the inputs of `layer`."""
    return draw_bits(dropout_key, step, layer, row, unit) < threshold
