"""Applies the leakage checks to a table's features: excludes sequence numbers and refuses target copies."""

from sweeper.data.raw_dataset import RawDataset
from sweeper.data.split_summary import Decision
from sweeper.data.splitting.leakage import TargetLeakError, is_dominant, is_sequence_number, is_target_copy
from sweeper.data.splitting.table import Table


def find_sequence_numbers(raw_dataset: RawDataset, table: Table, time_name: str | None) -> list[str]:
    """Return the undeclared numeric columns that count the rows of a file sorted by its target."""
    if not raw_dataset.is_table or len(table.feature_names) < 2:
        return []
    names = [
        name
        for name, column in table.sample_columns.items()
        if name != time_name and is_sequence_number(column, table.sample_target) and not raw_dataset.is_declared(name)
    ]
    return [] if set(table.feature_names) <= set(names) else names


def describe_sequence_number(name: str) -> Decision:
    """Return the decision to exclude the sequence number `name`."""
    return Decision(
        "sequence_number",
        name,
        f"{name!r} is a sequence number along which the rows are sorted by the target, so it is left out. "
        "To train on it, declare it in `data.columns`.",
    )


def check_target_leaks(raw_dataset: RawDataset, table: Table) -> list[Decision]:
    """Return decisions on the features that predict the target alone. Raises TargetLeakError for copies."""
    if not raw_dataset.is_table or len(table.feature_names) < 2:
        return []
    decisions, copy_names, target_name = [], [], raw_dataset.main.target
    for column in table.sample_features:
        name = column.name
        if not is_target_copy(column, table.sample_target):
            if is_dominant(column, table.sample_target) and not raw_dataset.is_declared(name):
                text = (
                    f"{name!r} alone predicts {target_name!r} almost perfectly. If it is not known at "
                    "prediction time, list it in `data.drop`."
                )
                decisions.append(Decision("dominant_column", name, text))
        elif raw_dataset.is_declared(name):
            text = f"{name!r} gives {target_name!r} away, and is trained on because `data.columns` declares it."
            decisions.append(Decision("target_leak", name, text))
        else:
            copy_names.append(name)
    if copy_names:
        raise _build_leak_error(raw_dataset, copy_names)
    return decisions


def _build_leak_error(raw_dataset: RawDataset, names: list[str]) -> TargetLeakError:
    column_type = raw_dataset.get_column_type(names[0]).replace("boolean", "category")
    quoted_names = ", ".join(map(repr, names))
    subject = f"column {quoted_names} gives" if len(names) == 1 else f"columns {quoted_names} each give"
    error = TargetLeakError(
        f"{raw_dataset.main.path}: {subject} the target {raw_dataset.main.target!r} away: the two determine "
        f"each other on nearly every row, so the scores would not hold on new rows. Set data.drop: "
        f"[{quoted_names}]. To keep a column that is known at prediction time, declare it, as in "
        f"data.columns: {{{names[0]!r}: {column_type}}}."
    )
    error.column_names = tuple(names)
    return error
