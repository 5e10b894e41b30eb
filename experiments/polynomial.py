"""A polynomial in one input, as an example of a `model:`."""

import torch
from torch import Tensor, nn


class Polynomial(nn.Module):
    """A linear function of x, x², …, x ** degree. `degree` comes from the sweep file."""

    def __init__(self, degree: int) -> None:
        super().__init__()
        self.degree = degree
        self.linear = nn.Linear(degree, 1)

    def forward(self, x: Tensor) -> Tensor:
        """Return predictions [row, 1] for x [row, 1]."""
        return self.linear(torch.cat([x**power for power in range(1, self.degree + 1)], 1))
