"""Preserves the results of sweeps stored by version 0.1.0, which kept a table's features in file order."""

from dataclasses import replace

from ..data.dataset import Dataset, Rows
from ..runtime.encoding import reorder_columns
from ..store.records import DatasetMetadata, SweepMetadata
from .sweep_builder import PreparedSweep, replace_dataset


def restore_feature_order(sweep: PreparedSweep, stored_metadata: SweepMetadata) -> PreparedSweep:
    """Return the sweep with the feature order of `stored_metadata`, if that reproduces the stored fingerprint."""
    if sweep.code or not sweep.dataset or not stored_metadata.data:
        return sweep
    dataset = reorder_features(sweep.dataset, stored_metadata.data)
    return sweep if dataset is sweep.dataset else replace_dataset(sweep, dataset)


def reorder_features(dataset: Dataset, stored_data: DatasetMetadata) -> Dataset:
    """Return `dataset` in the feature order of `stored_data` if that reproduces its fingerprint, or else unchanged."""
    if dataset.encoding["kind"] != "table" or dataset.folds:  # version 0.1.0 had no folds
        return dataset
    names, stored_names = (
        [column["name"] for column in data.encoding.get("columns", ())] for data in (dataset, stored_data)
    )
    if names == stored_names or sorted(names) != sorted(stored_names):
        return dataset
    encoding, feature_indices = reorder_columns(dataset.encoding, stored_names)

    def reorder_rows(rows: Rows) -> Rows:
        return rows._replace(x=rows.x.take(feature_indices, axis=1))

    reordered_dataset = replace(
        dataset,
        encoding=encoding,
        train=reorder_rows(dataset.train),
        validation=reorder_rows(dataset.validation),
        test=reorder_rows(dataset.test) if dataset.test else None,
    )
    return reordered_dataset if reordered_dataset.fingerprint == stored_data.fingerprint else dataset
