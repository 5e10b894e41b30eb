"""Running in the caller's process does not change its global state."""

import gc
import os
import random
import signal

import numpy as np
import pytest
import torch

from tests.engine.test_crashes import LOOP, NET, SWEEPS
from tests.support import run_inline


def get_process_state():
    return (
        os.getcwd(),
        gc.get_freeze_count(),
        random.getstate(),
        np.random.get_state()[1].tobytes(),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
        (torch.tensor(1e-30) * 1e-10).item(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
    )


@pytest.mark.parametrize("trainer_type", SWEEPS)
def test_in_process_sweep_preserves_process_state(tmp_path, trainer_type):
    (tmp_path / "train.py").write_text(LOOP)
    (tmp_path / "net.py").write_text(NET)
    expected = get_process_state()
    assert run_inline(SWEEPS[trainer_type] | {"fixed": {"epochs": 2}}, tmp_path).is_successful
    assert get_process_state() == expected
