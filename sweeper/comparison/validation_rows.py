"""Loads the output of a sweep's model for each validation row: from the journal, or by predicting again."""

import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainers.objective import DEFAULT_THRESHOLD

from ..data.dataset import Dataset
from ..data.row_identity import RowIdentity
from ..errors import InputError, SweeperError
from ..export.stored_model import StoredModel, get_served_threshold, read_stored_model, write_files
from ..results.results import Results
from ..store.validation_predictions import ValidationPredictions, select_row_arrays


class ValidationRows(NamedTuple):
    """One model's validation rows."""

    identity: RowIdentity
    arrays: dict[str, np.ndarray]
    """The result of `select_row_arrays`."""
    threshold: float


def load_validation_rows(results: Results) -> ValidationRows:
    """Return the rows of the sweep's model. Raises InputError if they are neither stored nor computable."""
    data, threshold = results.metadata.data, get_served_threshold(results)
    threshold = DEFAULT_THRESHOLD if threshold is None else threshold
    assert data is not None
    if data.row_identity and (stored := _read_current_predictions(results)):
        return ValidationRows(data.row_identity, stored.decode_arrays(), threshold)
    try:
        dataset, model = _reload_dataset(results), read_stored_model(results)
    except (SweeperError, OSError) as error:
        raise InputError(
            f"{results.name} has no stored predictions for its validation rows, because it has not finished or an "
            f"earlier version ran it, and they cannot be computed here: {error}. Finish it, or run it under a new name"
        ) from None
    assert dataset.row_identity is not None
    arrays = select_row_arrays(dataset, slice(None), _predict_validation_rows(model, dataset))
    return ValidationRows(dataset.row_identity, arrays, threshold)


def _read_current_predictions(results: Results) -> ValidationPredictions | None:
    if not results.evaluation:
        return None
    with results.directory.open_journal() as journal:
        stored = journal.read_document(ValidationPredictions)
    current_key = results.evaluation.evaluation_key, results.ensemble.pool_hash if results.ensemble else None
    return stored if stored and (stored.evaluation_key, stored.pool_hash) == current_key else None


def _reload_dataset(results: Results) -> Dataset:
    """Return the dataset that the sweep trained on. Raises InputError if its source now gives another."""
    from ..data.dataset_builder import load_dataset
    from ..planning.feature_order import reorder_features

    source, data = results.spec.build_data_source(), results.metadata.data
    assert source is not None
    assert data is not None
    dataset = reorder_features(load_dataset(source, results.spec.seed), data)
    if dataset.fingerprint != data.fingerprint:
        raise InputError("its data has changed since, or is now split differently")
    return dataset


def _predict_validation_rows(stored_model: StoredModel, dataset: Dataset) -> np.ndarray:
    """Return probabilities [row, class] or predictions [row] in the units of y. With folds, they are out of fold."""
    from trainers.combined_model import select_output
    from trainers.ensemble_selection import combine_outputs
    from trainers.serving import load_model

    from ..runtime.code_scope import CodeScope

    description = stored_model.description | {"problem": stored_model.description["problem"] | {"folds": dataset.folds}}
    with tempfile.TemporaryDirectory(prefix="sweeper-model-") as directory_name:
        write_files(directory := Path(directory_name), stored_model.code_files)
        entry = description["entry"]
        with CodeScope(directory, entry[0], description["working_directory"]) if entry else nullcontext():
            model = load_model(description, stored_model.weights, directory)
            outputs = (select_output(*member.predict_out_of_fold(dataset.validation.x)) for member in model.members)
            output = combine_outputs(outputs, model.weights, model.temperature)
    return output if dataset.classes else (output - dataset.target_center) / dataset.target_scale
