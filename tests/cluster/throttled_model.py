"""A model that takes one second per epoch until ~/unthrottle exists, so that every fault occurs mid-sweep."""

import time
from pathlib import Path

from torch import nn


class ThrottledModel(nn.Sequential):
    def __init__(self, in_features, out_features, keep_prob):
        super().__init__(nn.Linear(in_features, 8), nn.Tanh(), nn.Dropout(1 - keep_prob), nn.Linear(8, out_features))

    def forward(self, x):
        if self.training and not (Path.home() / "unthrottle").exists():
            time.sleep(0.5)
        return super().forward(x)
