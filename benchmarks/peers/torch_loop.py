"""An optimized plain torch training loop: a fused optimizer, sliced tensors and validation metrics only."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Data = dict[str, Tensor]


def build_network(params: dict[str, Any], feature_count: int, class_count: int) -> nn.Sequential:
    """Return an initialized ReLU MLP with the widths and dropout in `params`."""
    layers: list[nn.Module] = []
    for index, (fan_in, fan_out) in enumerate(pairwise([feature_count, *params["hidden"], class_count])):
        keep_prob = params["keep_prob"] if index else params.get("input_keep_prob", 1)
        linear = nn.Linear(fan_in, fan_out)
        nn.init.normal_(linear.weight, std=params["init_scale"] / fan_in**0.5)
        nn.init.zeros_(linear.bias)
        layers += [nn.ReLU()] * bool(index) + [nn.Dropout(1 - keep_prob)] * (keep_prob < 1) + [linear]
    return nn.Sequential(*layers)


def train_member(params: dict[str, Any], data: Data) -> Iterator[Tensor]:
    """Train one network, and yield its validation logits [row, class] after each epoch."""
    x, y = data["x_train"][: params["train_size"]], data["y_train"][: params["train_size"]]
    if params["bags"] > 1:
        bootstrap_indices = torch.randint(len(x), (len(x),), device=x.device)
        x, y = x[bootstrap_indices], y[bootstrap_indices]
    network = build_network(params, x.shape[1], int(data["classes"])).to(x.device)
    weights = [tensor for tensor in network.parameters() if tensor.ndim > 1]
    biases = [tensor for tensor in network.parameters() if tensor.ndim == 1]
    is_decoupled = params["optimizer"] == "adamw"
    decay = params["weight_decay" if is_decoupled else "lambda"]
    param_groups: list[dict[str, Any]] = [{"params": weights, "weight_decay": decay}, {"params": biases}]
    optimizer = (
        torch.optim.Adam(param_groups, params["learning_rate"], fused=True, decoupled_weight_decay=is_decoupled)
        if params["optimizer"] != "sgd"
        else torch.optim.SGD(param_groups, params["learning_rate"], momentum=params["momentum"], fused=True)
    )
    batch_size = len(x) if params["batch_size"] == "full" else params["batch_size"]
    l1, max_norm = params["l1"], params["max_norm"]
    for _ in range(params["epochs"]):
        network.train()
        order = torch.randperm(len(x), device=x.device)
        for x_batch, y_batch in zip(x[order].split(batch_size), y[order].split(batch_size), strict=True):
            optimizer.zero_grad()
            F.cross_entropy(network(x_batch), y_batch).backward()
            for weight in weights if l1 else ():
                assert weight.grad is not None
                weight.grad.add_(weight.data.sign(), alpha=l1)
            optimizer.step()
            for weight in weights[:-1] if max_norm else ():
                weight.data.renorm_(2, 0, max_norm)
        network.eval()
        with torch.no_grad():
            logits = network(data["x_val"])
        yield logits


def train_candidate(params: dict[str, Any], data: Data) -> Iterator[dict[str, float]]:
    """Train a candidate's bags, and yield the ensemble's validation metrics after each epoch."""
    y = data["y_val"]
    for logits in zip(*(train_member(params, data) for _ in range(params["bags"])), strict=True):
        ensemble_logits = logits[0] if len(logits) == 1 else torch.stack(logits).softmax(2).mean(0).log()
        yield {
            "val_loss": F.cross_entropy(ensemble_logits, y).item(),
            "val_accuracy": (ensemble_logits.argmax(1) == y).sum().item() / len(y),
        }
