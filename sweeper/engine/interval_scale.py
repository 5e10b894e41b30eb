"""Scales packs and report intervals with the number of workers, so that the driver's load stays about constant."""

_UNSCALED_WORKER_COUNT = 64
_MAX_SCALE = 10.0


def compute_interval_scale(worker_count: int) -> float:
    """Return the factor for the duration of packs, the interval between reports, and the timeouts that follow them."""
    return min(max(1.0, worker_count / _UNSCALED_WORKER_COUNT), _MAX_SCALE)
