from torch import nn


def build_hidden_layer(in_features, width):
    return nn.Sequential(nn.Linear(in_features, width), nn.Tanh())
