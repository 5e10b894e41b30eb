"""The random numbers of training. They depend on (seed, fold, bag, epoch), never on a member's index in its pack.

Bag 0 is the network that trains on all rows; bags 1, 2, … each have a bootstrap sample. A fit gets the same
numbers on any device: dropout masks come from `counter_random`, and all others are drawn on the host.
"""

from __future__ import annotations

import numpy as np

_ORDER, _BOOTSTRAP, _INITIALIZATION, _DROPOUT, _SHIFT, _MODULE, _EMBEDDING = range(7)


def _make_stream(purpose: int, seed: int, bag: int = 0, epoch: int = 0, layer: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64([purpose, bag, epoch, layer, seed]))


def derive_fold_seed(seed: int, fold_index: int) -> int:
    """Return the seed that the other functions take for a fold. That of fold 0 is `seed`."""
    return seed + (fold_index << 64)


def draw_row_order(seed: int, epoch: int, row_count: int) -> np.ndarray:
    """Return the epoch's permutation of the row indices."""
    return _make_stream(_ORDER, seed, epoch=epoch).permutation(row_count)


def draw_bootstrap_counts(seed: int, bag: int, row_count: int) -> np.ndarray:
    """Return uint8 [row]: the number of times that each row occurs in the bag's sample."""
    if bag == 0:
        return np.ones(row_count, dtype=np.uint8)
    sample = _make_stream(_BOOTSTRAP, seed, bag).integers(row_count, size=row_count)
    return np.bincount(sample, minlength=row_count).astype(np.uint8)


def make_initialization_stream(seed: int, bag: int, tensor_index: int) -> np.random.Generator:
    """Return the RNG for the initial values of one weight tensor."""
    return _make_stream(_INITIALIZATION, seed, bag, layer=tensor_index)


def make_embedding_stream(seed: int, bag: int) -> np.random.Generator:
    """Return the RNG for the initial values of a periodic embedding."""
    return _make_stream(_EMBEDDING, seed, bag)


def draw_dropout_key(seed: int, bag: int) -> int:
    """Return the 32-bit key from which `counter_random` derives all of a network's dropout masks."""
    return int(_make_stream(_DROPOUT, seed, bag).integers(2**32))


def draw_image_shifts(seed: int, epoch: int, row_count: int, max_shift: int) -> np.ndarray:
    """Return offsets [row, 2], down and right, each from −max_shift to max_shift."""
    return _make_stream(_SHIFT, seed, epoch=epoch).integers(-max_shift, max_shift + 1, size=(row_count, 2))


def draw_module_seed(seed: int, bag: int, epoch: int) -> int:
    """Return a seed for torch's global RNG, which a user's module draws from. Epoch 0 is its construction."""
    return int(_make_stream(_MODULE, seed, bag, epoch).integers(2**31))
