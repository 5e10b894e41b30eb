"""Requests for an early report, passed through Ray's experimental key-value store.

There is no public channel: a trial's actor accepts no call during a step.
"""

from contextlib import suppress

from ray.exceptions import RayError
from ray.experimental import internal_kv

_NAMESPACE = b"sweeper-report-requests"


def request_report(trial_id: str) -> None:
    """Ask the trial to end its current step."""
    internal_kv._internal_kv_put(trial_id, b"", namespace=_NAMESPACE)


def consume_report_request(trial_id: str) -> bool:
    """Delete the trial's request, and return whether there was one."""
    with suppress(RayError):  # an unavailable store must not fail the pack
        return bool(internal_kv._internal_kv_del(trial_id, namespace=_NAMESPACE))
    return False
