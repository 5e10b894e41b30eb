"""Session-wide test configuration: telemetry opt-out, the data directory and deterministic Hypothesis."""

import os
import signal

import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from sweeper.network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT

os.environ.update(TELEMETRY_OPT_OUT_ENVIRONMENT)
if "SWEEPER_DATA" in os.environ:
    os.environ["SWEEPER_DATA"] = os.path.abspath(os.environ["SWEEPER_DATA"])

# Test processes run side by side, where the spinning threads of small products slow them all.
torch.set_num_threads(1)
threadpool_limits(1)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's background job ignores SIGINT

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _reset_denormal_flushing():
    """Undo the denormal flushing of any worker that an earlier test ran in this process."""
    torch.set_flush_denormal(False)
