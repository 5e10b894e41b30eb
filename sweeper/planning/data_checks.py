"""Validates a sweep's metric and parameters against its data."""

import math

from ..data.dataset import Dataset
from ..spec.block_values import BlockValues, list_block_values
from ..spec.candidates import MAX_WEIGHT_COUNT, count_weights
from ..spec.code_inspection import ModelSignature
from ..spec.parameters import CLASSIFICATION_METRICS, REGRESSION_LOSSES, REGRESSION_METRICS
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_document import YamlDocument
from ..store.records import DatasetMetadata


def check_against_data(spec: SweepSpec, document: YamlDocument, data: DatasetMetadata, metric: str) -> None:
    """Add an error to `document` for each setting that the built-in loop cannot apply to `data`."""
    valid_metrics = CLASSIFICATION_METRICS if data.classes else REGRESSION_METRICS
    if metric not in valid_metrics:
        document.add_error(("metric",), f"must be one of {', '.join(valid_metrics)} for {data.task}, not {metric}")
    blocks = list_block_values(document, spec.fixed, spec.blocks, spec.extension_names)
    default_loss = "cross_entropy" if data.classes else "mse"
    losses = {loss or default_loss for block in blocks for loss in block.get_values("loss")}
    if metric == "val_loss" and len(losses) > 1:
        document.add_error(("metric",), "val_loss cannot rank different losses; choose another")
    for block in blocks:
        _check_task(document, block, data)
        _check_shift(document, block, data)
        if spec.trainer_type.uses_builtin_network:
            _check_weight_count(document, block, data, spec.folds)


def check_loop_arguments(
    document: YamlDocument, dataset: Dataset | None, signatures: dict[str, ModelSignature]
) -> None:
    """Add an error for each required argument of the trainer or the tester that `dataset` cannot supply."""
    for key, signature in signatures.items():
        names = () if signature.is_decorated else signature.required_arguments[1:]  # a decorator may supply them
        if "frames" in names and not (dataset and dataset.raw_rows):
            document.add_error((key,), "takes `frames`, which requires a table under `data`")
        if "images" in names and not (dataset and len(dataset.input_shape) == 3):
            document.add_error((key,), "takes `images`, which requires images under `data`")


def _check_task(document: YamlDocument, block: BlockValues, data: DatasetMetadata) -> None:
    losses, loss_path = set(block.get_values("loss")), block.get_key_path("loss")
    if data.classes:
        if "huber" in losses:
            document.add_error(loss_path, "huber requires regression, but the target has classes; use cross_entropy")
        return
    if losses - {*REGRESSION_LOSSES, None}:
        document.add_error(loss_path, f"must be {' or '.join(REGRESSION_LOSSES)} for regression")
    for name in filter(block.differs_from_default, ("label_smoothing", "class_weight")):
        document.add_error(block.get_key_path(name), "requires classes, but the task is regression; remove it")


def _check_shift(document: YamlDocument, block: BlockValues, data: DatasetMetadata) -> None:
    if not block.differs_from_default("shift"):
        return
    key_path = block.get_key_path("shift")
    if len(data.input_shape) != 3:
        document.add_error(key_path, f"requires image data, but the input shape is {data.input_shape}")
    elif names := list(filter(block.differs_from_default, ("scaling", "bins", "frequencies"))):
        document.add_error(
            key_path,
            f"moves pixels, so it cannot be combined with per-column {' and '.join(names)}; use separate blocks",
        )


def _check_weight_count(
    document: YamlDocument, block: BlockValues, data: DatasetMetadata, fold_count: int | None
) -> None:
    bins, frequencies, bag_size = (int(max(block.get_values(name))) for name in ("bins", "frequencies", "bags"))
    feature_count, output_count = math.prod(data.input_shape), len(data.classes) or 1
    network_weight_count = max(
        count_weights(feature_count, hidden, output_count, data.numeric_feature_count, bins, frequencies)
        for hidden in block.get_values("hidden")
    )
    if (weight_count := network_weight_count * bag_size * (fold_count or 1)) > MAX_WEIGHT_COUNT:
        scope = f"all bags{' and folds' if fold_count else ''}{', with embeddings' if bins or frequencies else ''}"
        document.add_error(
            block.get_key_path("hidden"),
            f"gives {weight_count:,} weights over {scope}; the limit is {MAX_WEIGHT_COUNT:,}",
        )
