from layers import build_hidden_layer
from torch import nn


class Net(nn.Module):
    def __init__(self, in_features, out_features, width: int):
        super().__init__()
        self.layers = nn.Sequential(build_hidden_layer(in_features, width), nn.Linear(width, out_features))

    def forward(self, x):
        return self.layers(x)
