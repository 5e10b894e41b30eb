"""A trainer that does no computation, so that a benchmark measures only the overhead."""

from collections.abc import Iterator


def fit(params: dict[str, float]) -> Iterator[dict[str, float]]:
    """Yield synthetic metrics for 20 epochs."""
    for epoch in range(1, 21):
        yield {"val_accuracy": params["a"] * epoch / 20, "val_loss": params["b"] / epoch}
