"""A plain torch loop that keeps its weights in `state`."""

from collections.abc import Iterator
from typing import Any

import torch


def fit(params: dict[str, Any], data: dict[str, Any], state: dict[str, Any]) -> Iterator[dict[str, float]]:
    """Train a classifier with one hidden layer, and yield its metrics after each epoch."""
    torch.set_num_threads(1)
    x, y, x_val, y_val = (torch.tensor(data[name]) for name in ("x_train", "y_train", "x_val", "y_val"))
    model = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
    model.load_state_dict(state.get("model", model.state_dict()))
    optimizer = torch.optim.SGD(model.parameters(), params["learning_rate"], weight_decay=params["lambda"])
    for epoch in range(state.get("epoch", 0) + 1, params["epochs"] + 1):
        for indices in torch.randperm(len(x)).split(8):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[indices]), y[indices].long()).backward()
            optimizer.step()
        state.update(epoch=epoch, model=model.state_dict())
        with torch.no_grad():
            logits = model(x_val)
        yield {
            "val_loss": torch.nn.functional.cross_entropy(logits, y_val.long()).item(),
            "val_accuracy": (logits.argmax(1) == y_val).float().mean().item(),
        }
