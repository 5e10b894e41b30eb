"""Traces the code of inference, on torch tensors, into an ONNX graph."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor, nn

from .combined_model import CombinedModel
from .ensemble import Predictions
from .inference import TrainedModel

INPUT_NAME = "x"
_EXAMPLE_ROW_COUNT = 7


class _TracedMember(nn.Module):
    """Has `TrainedModel.predict` for a tensor. A user's module is called directly, since `vmap` cannot be exported."""

    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self._model = model
        networks = model.list_networks()
        self.user_modules = nn.ModuleList(network.module for network in networks if network.module is not None)
        self._input_shape = networks[0].input_shape

    def predict(self, x: Tensor) -> tuple[Tensor, Tensor]:
        model, fold_logits = self._model, []
        for fold_indices in model.fold_groups:
            rows = model.prepare_rows(fold_indices[0], x)
            if not self.user_modules:
                fold_logits.append(model.compute_logits(fold_indices, rows))
                continue
            bag_count = model.params["bags"]
            for module in self.user_modules[fold_indices[0] * bag_count : (fold_indices[-1] + 1) * bag_count]:
                output = module(rows.x.reshape(-1, *self._input_shape).clone())
                fold_logits.append(output.reshape(-1, model.head.output_count).T[None])
        y = torch.ones(x.shape[0], dtype=torch.int64)  # only the loss reads it, and that is no output
        predictions: Predictions = model.combine_logits(model.fold_indices, [(slice(None), torch.cat(fold_logits))], y)
        return model.decode_predictions(predictions)


class _TracedModel(nn.Module):
    def __init__(self, model: CombinedModel) -> None:
        super().__init__()
        self.members = nn.ModuleList(map(_TracedMember, model.members))
        members: Any = list(self.members)
        self._predict = model._replace(members=members).predict
        self._has_classes = bool(model.members[0].head.class_count)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        prediction, probabilities = self._predict(x)
        return (prediction, probabilities.float()) if self._has_classes else (prediction,)


def trace_model(model: CombinedModel, feature_count: int) -> Any:
    """Return the `onnx.ModelProto` of `model`, whose members must be on a torch device.

    Its input is float32 [row, feature]. Its outputs are `prediction` [row], and for classes `probabilities`.
    """
    traced = _TracedModel(model).eval()
    example = torch.linspace(-1, 1, math.prod(shape := (_EXAMPLE_ROW_COUNT, feature_count))).reshape(shape)
    with torch.no_grad():
        output_count = len(traced(example))  # also fills the members' caches with real tensors
        program = torch.onnx.export(
            traced,
            (example,),
            input_names=[INPUT_NAME],
            output_names=["prediction", "probabilities"][:output_count],
            dynamic_shapes=({0: "rows"},),
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    return proto
