"""Turns a table into a raw dataset: finds the target and infers the schema of every column."""

from dataclasses import replace
from typing import Any

import pandas as pd

from sweeper.data.column_types import ColumnOptions, classify_integers, create_excluded_schema, infer_column_schema
from sweeper.data.dataset import Task
from sweeper.data.filesystem import add_path_to_errors
from sweeper.data.labels import infer_target_schema, parse_labels
from sweeper.data.number_formats import check_ambiguous_numbers, check_same_decimals, choose_table_decimal
from sweeper.data.raw_dataset import RawDataset, RawSplit
from sweeper.data.raw_table import RawTable, find_column, format_names
from sweeper.data.source import Source
from sweeper.data.target_encoding import validate_labels
from sweeper.errors import InputError
from sweeper.runtime.number_parsing import parse_numbers
from sweeper.runtime.schema import ColumnSchema, match_names
from sweeper.runtime.value_parsing import parse_dates

_DROP_REASON = "listed in data.drop"
_WEIGHT_REASON = "the weight column"


def build_raw_dataset(table: RawTable | pd.DataFrame, source: Source) -> RawDataset:
    """Infer the schema of `table` under the options of `source`. Raises InputError.

    A DataFrame keeps its types and is not modified; `source.source` only names it in messages.
    """
    if isinstance(table, pd.DataFrame):
        table = RawTable.from_frame(source.source, table)
    table = table.remove_empty_rows()
    table.check_data_rows()
    path, frame = table.path, table.frame
    if source.target is None:
        raise InputError(f"{path}: set data.target to the column to predict. {format_names(frame.columns)}")
    target = find_column(path, frame.columns, "data.target", source.target)
    dropped_names = {find_column(path, frame.columns, "data.drop", name) for name in source.drop}
    if target in dropped_names:
        raise InputError(f"{path}: {target!r} is data.target, so remove it from data.drop.")
    options = _get_column_options(table, source)
    if (weight_name := _find_weight_column(table, source, target, options)) is not None:
        options[weight_name] = replace(options[weight_name], declared_type="number")
        dropped_names.discard(weight_name)
    task = _get_configured_task(frame[target], options[target], source)

    schemas, parsed_columns = {}, {}
    with add_path_to_errors(path):
        target_schema = infer_target_schema(frame[target], options[target], task)
        for name in frame.columns.drop(target):
            try:
                schemas[name] = infer_column_schema(frame[name], options[name])
            except ValueError:
                if name not in dropped_names:
                    raise
                schemas[name] = create_excluded_schema(_DROP_REASON)
        if weight_name is not None and (reason := schemas[weight_name].get("reason")):
            raise InputError(f"{path}: data.weight {weight_name!r} has no numbers ({reason}). Name another column.")
        _resolve_decimals(table, schemas | {target: target_schema}, dropped_names)
        labels = parse_labels(target_schema, frame[target])

        # In a table with one feature, 0, 1, 2, … is a measurement.
        is_only_feature = len(schemas) - len(dropped_names) - (weight_name is not None) == 1
        for name, column in schemas.items():
            try:
                keeps_type = is_only_feature or options[name].declared_type is not None
                schemas[name], parsed_columns[name] = _parse_once(frame[name], column, keeps_type)
            except ValueError:
                if name not in dropped_names:
                    raise
                schemas[name] = create_excluded_schema(_DROP_REASON)
            if name in dropped_names:
                schemas[name] |= {"reason": _DROP_REASON}
            elif name == weight_name:
                schemas[name] |= {"reason": _WEIGHT_REASON}

    frame = pd.DataFrame(dict(frame.items()) | parsed_columns, frame.index, copy=False)
    return RawDataset(
        validate_labels(RawSplit.from_rows(path, frame, labels, target)),
        task=task,
        column_schemas=schemas,
        target_schema=target_schema,
        weight_name=weight_name,
        file_options={
            "header": None if table.has_header else list(frame.columns),
            "target": target,
            **({} if weight_name is None else {"weight": weight_name}),
            **{key: getattr(source, key) for key in ("delimiter", "encoding", "sheet")},
        },
        source=source,
    )


def build_held_out_split(table: RawTable, raw_dataset: RawDataset, key: str) -> RawSplit:
    """Return the rows of the file that `data.<key>` names, with labels parsed like those of `raw_dataset`."""
    table = table.remove_empty_rows()
    table.check_data_rows()
    name = raw_dataset.main.target
    if (target := match_names([name], table.frame.columns).get(name)) is None:
        raise InputError(
            f"{table.path}: data.{key} needs the target column {name!r}, which this file lacks. To predict "
            f"rows without a target, remove data.{key} and pass the file to `sweeper predict` after the sweep. "
            f"{format_names(table.frame.columns)}"
        )
    with add_path_to_errors(table.path):
        check_same_decimals(table.frame, raw_dataset.column_schemas | {name: raw_dataset.target_schema})
        labels = parse_labels(raw_dataset.target_schema, table.frame[target])
    return validate_labels(RawSplit.from_rows(table.path, table.frame, labels, target))


def _get_column_options(table: RawTable, source: Source) -> dict[str, ColumnOptions]:
    names = table.frame.columns
    declared_types = {
        find_column(table.path, names, "data.columns", name): kind for name, kind in source.columns.items()
    }
    time_names = match_names([source.time or ""], names).values()
    missing = None if source.missing is None else list(source.missing)
    return {
        name: ColumnOptions(
            declared_type=declared_types.get(name),
            decimal=source.decimal or table.decimals.get(name),
            missing=missing,
            is_typed=table.is_typed and name not in table.untyped_names,
            is_time=name in time_names,
        )
        for name in names
    }


def _find_weight_column(table: RawTable, source: Source, target: str, options: dict[str, ColumnOptions]) -> str | None:
    if source.weight is None:
        return None
    name = find_column(table.path, table.frame.columns, "data.weight", source.weight)
    if name == target:
        raise InputError(f"{table.path}: {name!r} is data.target, so it cannot also be data.weight.")
    if options[name].declared_type not in (None, "number"):
        raise InputError(f"{table.path}: data.weight {name!r} must hold numbers, so remove it from data.columns.")
    return name


def _get_configured_task(cells: pd.Series, options: ColumnOptions, source: Source) -> Task | None:
    """Return `data.task`, or else the task that a declared or categorical target implies."""
    if options.declared_type == "date":
        raise InputError(f"{source.source}: the target {cells.name!r} cannot be a date in data.columns.")
    if source.task or options.declared_type == "number":
        return source.task or "regression"
    return "classification" if options.declared_type or isinstance(cells.dtype, pd.CategoricalDtype) else None


def _resolve_decimals(table: RawTable, schemas: dict[str, ColumnSchema], dropped_names: set[str]) -> None:
    """Give the table's decimal separator to each number column whose own cells do not determine one."""
    table_decimal = choose_table_decimal(column.get("decimal") for column in schemas.values())
    for name, column in schemas.items():
        if "decimal" in column and column["decimal"] is None:
            if table_decimal is None and name not in dropped_names:
                check_ambiguous_numbers(table.frame[name], table.delimiter)
            column["decimal"] = table_decimal or "."


def _parse_once(cells: pd.Series, column: ColumnSchema, keeps_type: bool) -> tuple[ColumnSchema, Any]:
    """Return the final schema, and numbers, dates or codes in place of their text, which is slow to parse."""
    if column["kind"] == "date":
        return column, parse_dates(column, cells)
    if column["kind"] == "category" and cells.dtype == "str" and "reason" not in column:
        return column, pd.Categorical.from_codes(*pd.factorize(cells), validate=False)
    if column["kind"] != "number":
        return column, cells
    values = parse_numbers(column, cells)
    if not keeps_type:
        column = classify_integers(cells, values, column)
    return column, values if column["kind"] == "number" and cells.dtype == "str" else cells
