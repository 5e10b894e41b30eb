"""The network of the `small` job as a user-defined module."""

from torch import Tensor, nn


class Net(nn.Module):
    """An MLP with one hidden layer and dropout."""

    def __init__(self, in_features: int, out_features: int, hidden: list[int], keep_prob: float) -> None:
        super().__init__()
        self.hidden_layer = nn.Linear(in_features, hidden[0])
        self.dropout = nn.Dropout(1 - keep_prob)
        self.output_layer = nn.Linear(hidden[0], out_features)

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [row, class] for `x` [row, feature]."""
        return self.output_layer(self.dropout(self.hidden_layer(x).relu()))
