"""Builds an export's MLflow signature and input example from its schema, without reading a row of the data."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from ..runtime.schema import ColumnSchema, Encoding

EXAMPLE_PATH, SERVING_EXAMPLE_PATH = "input_example.json", "serving_input_example.json"
_LABEL_TYPES = {str: "string", bool: "boolean", int: "long", float: "double"}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def build_signature(description: dict[str, Any]) -> dict[str, str | None]:
    """Return MLmodel's `signature` for a model's description. `runtime.signature_hooks` accepts other types too."""
    encoding, classes = description["encoding"], description["classes"]
    inputs: list[dict[str, Any]]
    if encoding["kind"] == "table":
        inputs = [_build_column_spec(column["name"], _get_column_type(column)) for column in encoding["columns"]]
    else:
        inputs = [{"type": "tensor", "tensor-spec": {"dtype": "float64", "shape": [-1, *encoding["shape"]]}}]
    label_type = _LABEL_TYPES[type(classes[0]) if classes else float]
    outputs = [
        _build_column_spec(name, "double" if index else label_type) for index, name in enumerate(description["outputs"])
    ]
    return {"inputs": json.dumps(inputs), "outputs": json.dumps(outputs), "params": None}


def build_input_example(encoding: Encoding) -> tuple[dict[str, str], dict[str, bytes]]:
    """Return MLmodel's `saved_input_example_info` and the files that it names. The example is one synthetic row."""
    info = {"artifact_path": EXAMPLE_PATH, "serving_input_path": SERVING_EXAMPLE_PATH}
    example: Any
    if encoding["kind"] == "table":
        columns = encoding["columns"]
        example = {"columns": [column["name"] for column in columns], "data": [list(map(_build_cell, columns))]}
        info, request_key = info | {"type": "dataframe", "pandas_orient": "split"}, "dataframe_split"
    else:
        example = np.zeros((1, *encoding["shape"])).tolist()
        info, request_key = info | {"type": "ndarray"}, "inputs"
    documents = {EXAMPLE_PATH: example, SERVING_EXAMPLE_PATH: {request_key: example}}
    return info, {path: json.dumps(document).encode() for path, document in documents.items()}


def _build_column_spec(name: str, column_type: str) -> dict[str, Any]:
    return {"type": column_type, "name": name, "required": True}


def _get_column_type(column: ColumnSchema) -> str:
    """Return `string` for a number that the data writes with a unit or a decimal comma, as for dates and categories."""
    if column["kind"] == "number" and not column["unit"] and column["decimal"] != ",":
        return "double"
    return "boolean" if column["kind"] == "boolean" else "string"


def _build_cell(column: ColumnSchema) -> str | float | bool:
    """Return the first category, or the column's center rounded to a day or to two significant digits."""
    if column["kind"] == "category":
        return next(filter(None, column["categories"]), "")
    if column["kind"] == "boolean":
        return column["center"] >= 0.5
    if column["kind"] == "date":
        date = _EPOCH + timedelta(days=round(column["center"]))
        return date.date().isoformat() if column["format"] == "ISO8601" else date.strftime(column["format"])
    value = float(f"{column['center']:.2g}")
    return value if _get_column_type(column) == "double" else f"{value:g}".replace(".", column["decimal"] or ".")
