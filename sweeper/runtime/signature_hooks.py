"""Leaves the parsing and validation of an export's cells to its predictor, although its MLflow signature is typed.

Reason: MLflow enforces a signature before it calls the model, and has no option against that. Its `double` refuses
int64 and text, its `string` refuses numeric codes, and its server casts the missing marker `?` to a float and fails.
Three of its functions are therefore wrapped. Calls for any other model pass through unchanged.
Fallback: where MLflow lacks one of them, it enforces the declared types.
"""

from collections.abc import Callable
from functools import cache, wraps
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException, pyfunc
from mlflow.models import Model
from mlflow.pyfunc import scoring_server
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

from .encoding import find_columns

type Arguments = dict[str, Any]

_loaded_schemas: list[Schema] = []


def install_hooks(model_directory: Path) -> None:
    """Make MLflow pass the cells for the export in `model_directory` as it receives them."""
    schema = Model.load(model_directory / "MLmodel").get_input_schema()
    if schema and not schema.is_tensor_spec() and schema not in _loaded_schemas:
        _loaded_schemas.append(schema)
    _wrap_functions()


@cache
def _wrap_functions() -> None:
    _wrap_function(pyfunc, "_validate_prediction_input", _skip_type_enforcement)
    # A scoring server has one model, which its parsers know only by the schema.
    _wrap_function(scoring_server, "parse_csv_input", lambda arguments: _relax_parser(arguments, DataType.string))
    _wrap_function(scoring_server, "infer_and_parse_data", lambda arguments: _relax_parser(arguments, AnyType()))


def _wrap_function(module: Any, name: str, edit_arguments: Callable[[Arguments], None]) -> None:
    if (function := getattr(module, name, None)) is None:
        return
    function_signature = signature(function)

    @wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        bound = function_signature.bind(*args, **kwargs)
        edit_arguments(bound.arguments)
        return function(*bound.args, **bound.kwargs)

    setattr(module, name, call_function)


def _skip_type_enforcement(arguments: Arguments) -> None:
    schema, rows = arguments.get("input_schema"), arguments.get("data")
    if schema is None or arguments.get("flavor") != f"{__package__}.predictor":
        return
    if schema.is_tensor_spec():
        arguments["input_schema"] = None if isinstance(rows, np.ndarray | pd.DataFrame) else schema
    elif isinstance(rows, pd.DataFrame):
        try:
            find_columns(schema.input_names(), rows.columns)
        except ValueError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        arguments["input_schema"] = None
    else:  # MLflow converts a dict or a list to a DataFrame
        arguments["input_schema"] = _replace_types(schema, AnyType())


def _relax_parser(arguments: Arguments, column_type: Any) -> None:
    if (schema := arguments.get("schema")) is not None and schema in _loaded_schemas:
        arguments["schema"] = _replace_types(schema, column_type)


def _replace_types(schema: Any, column_type: Any) -> Schema:
    return Schema([ColSpec(column_type, name) for name in schema.input_names()])
