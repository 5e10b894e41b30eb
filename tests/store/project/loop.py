import os
import time
from pathlib import Path

import numpy as np


def fit(params, state):
    target = float(Path("target.txt").read_text())
    position = state.setdefault("position", np.zeros(1))
    for epoch in range(state.get("epoch", 0) + 1, params["epochs"] + 1):
        state["epoch"] = epoch
        time.sleep(float(os.environ.get("EPOCH_SECONDS", 0)))
        position += params["step"] * (target - position) / params["damping"]
        yield {"error": abs(target - position[0])}
