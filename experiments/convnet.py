"""A small convolutional network, as an example of a `model:`."""

from torch import Tensor, nn


class ConvNet(nn.Module):
    """sweeper supplies `input_shape` and `out_features`; the rest comes from the sweep file."""

    def __init__(self, input_shape: tuple[int, ...], out_features: int, channels: int, keep_prob: float) -> None:
        super().__init__()
        input_channels, height, width = input_shape
        self.layers = nn.Sequential(
            nn.Conv2d(input_channels, channels, 3, padding=1),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(channels, 2 * channels, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(1 - keep_prob),
            nn.Linear(2 * channels * (height // 4) * (width // 4), out_features),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return logits [row, class] for images [row, channel, height, width]."""
        return self.layers(x)
