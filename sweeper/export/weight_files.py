"""Writes a sweep's model as torch state dicts or as an ONNX graph, with the code that encodes their inputs."""

import io
import json
import logging
import math
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from trainers.combined_model import CombinedModel
from trainers.inference import StoredNetwork
from trainers.serving import load_model
from trainers.user_code import format_user_traceback

from ..errors import InputError, SweeperError
from ..network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT
from ..results.results import Results
from ..runtime.code_scope import CodeScope
from ..runtime.encoding import count_features, list_feature_columns
from .bundle import read_runtime_files
from .stored_model import StoredModel, list_served_members, read_stored_model, write_files

_PACKAGE_NAME = "sweeper_inputs"
_ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_MAX_ONNX_BYTES = 2**31 - 2**24
"""A protocol buffer is limited to 2 GiB."""
_VERIFIED_ROW_COUNTS, _TOLERANCE = (1, 64), 1e-3


def save_state_dicts(results: Results, output_directory: Path) -> None:
    """Write one state dict per network of the model, and describe each in model.json."""
    import torch

    stored = read_stored_model(results)
    if any(member["params"].get(name) for member in stored.description["members"] for name in ("bins", "frequencies")):
        raise InputError(
            f"the model of {results.name} has embeddings (`bins` or `frequencies`), which are not layers of torch.nn; "
            "use --format onnx"
        )
    files: dict[str, bytes] = {}
    members = []
    with _open_model(results, stored, None) as model:
        network_lists = [member.list_networks() for member in model.members]
        is_single = sum(map(len, network_lists)) == 1
        for served, member, networks in zip(list_served_members(results), model.members, network_lists, strict=True):
            entries = []
            for network in networks:
                torch.save(_build_state_dict(network), buffer := io.BytesIO())
                files[name := "state_dict.pt" if is_single else f"state_dict-{len(files)}.pt"] = buffer.getvalue()
                entries.append({"file": name} | _describe_network(stored, network))
            params, first_network = member.params, networks[0]
            architecture = (
                {
                    "layer_widths": [*first_network.input_shape, *params["hidden"], member.head.output_count],
                    "activation": params["activation"],
                }
                if first_network.module is None
                else {"arguments": first_network.arguments}
            )
            members.append(
                {"candidate": served.key.candidate_id, "weight": served.weight, **architecture}
                | {"loss": params["loss"], "bag_combine": params["bag_combine"], "networks": entries}
            )
    description = stored.description
    fields = {
        "members": members,
        "temperature": description["temperature"],
        "threshold": description["threshold"],
        "target_transform": description["problem"].get("target_transform"),
    }
    write_files(output_directory, files | _build_input_files(stored, fields))


def save_onnx(results: Results, output_directory: Path) -> None:
    """Write model.onnx, after checking that onnxruntime reproduces `predict` with it."""
    stored = read_stored_model(results)
    if missing_names := [name for name in _ONNX_PACKAGES if not find_spec(name)]:
        raise InputError(
            f"--format onnx needs {', '.join(missing_names)}; install sweeper with its extra `onnx`, as in "
            "`uv tool install --python 3.14 '.[onnx]'` in its checkout"
        )
    if (byte_count := sum(map(len, stored.weights))) > _MAX_ONNX_BYTES:
        raise InputError(f"the model of {results.name} has {byte_count >> 20:,} MiB of weights; ONNX holds 2 GiB")
    os.environ.update(TELEMETRY_OPT_OUT_ENVIRONMENT)  # the exporter may import onnxruntime
    from trainers.onnx_graph import trace_model

    feature_count = count_features(stored.description["encoding"])
    with _open_model(results, stored, "cpu") as model:
        try:
            with _silence_exporter():
                proto = trace_model(model, feature_count)
        except Exception as error:  # the exporter's own message is a page of advice on reporting it
            while error.__cause__ and isinstance(error.__cause__, Exception):
                error = error.__cause__
            cause = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]:.300}"
            raise SweeperError(
                f"torch cannot export the model of {results.name} to ONNX: {cause}\n"
                "Its forward must not branch on its input's values or row count. --format state_dict has no such limit"
            ) from None
    proto.metadata_props.add(key="classes", value=json.dumps(stored.description["classes"]))
    content = proto.SerializeToString()
    with _open_model(results, stored, None) as model:
        _verify_onnx(results, content, model, feature_count)
    write_files(output_directory, {"model.onnx": content} | _build_input_files(stored, {}))


@contextmanager
def _open_model(results: Results, stored: StoredModel, device: str | None) -> Iterator[CombinedModel]:
    """Yield the model, while the user's code is importable."""
    description = stored.description
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sweeper-model-")))
        write_files(directory, stored.code_files)
        if description["entry"]:
            stack.enter_context(CodeScope(directory, description["entry"][0], description["working_directory"]))
        try:
            yield load_model(description, stored.weights, directory, device)
        except SweeperError, InputError:
            raise
        except Exception as error:  # the user's module can raise anything
            raise SweeperError(f"the model of {results.name} failed:\n{format_user_traceback(error)}") from None


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Discard the exporter's warnings on its own internals, and the partial graph that it prints on an error."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(previous_level)


def _verify_onnx(results: Results, content: bytes, model: CombinedModel, feature_count: int) -> None:
    """Raise SweeperError unless the graph reproduces `model` on random rows."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # errors are raised as well
    assert results.metadata.data is not None
    scale = results.metadata.data.target_scale
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        for row_count in _VERIFIED_ROW_COUNTS:
            x = np.random.default_rng(0).standard_normal((row_count, feature_count), np.float32)
            prediction, probabilities = model.predict(x)
            actual, expected = session.run(None, {"x": x})[-1], probabilities if probabilities.size else prediction
            np.testing.assert_allclose(actual, expected, _TOLERANCE, _TOLERANCE * scale)
    except Exception as error:  # onnxruntime's errors have no common base class
        raise SweeperError(
            f"onnxruntime does not reproduce the model of {results.name}, so nothing was written; "
            f"use --format state_dict. The cause: {' '.join(str(error).split()):.400}"
        ) from None


def _build_state_dict(network: StoredNetwork) -> dict[str, Any]:
    """Return the module's state dict. The built-in network's is that of alternating linear layers and activations."""
    import torch

    if network.module is not None:
        return network.module.state_dict()
    state_dict = {}
    for layer in range(len(network.weights) // 2):
        state_dict[f"{2 * layer}.weight"] = torch.tensor(network.weights[f"weight{layer}"])
        state_dict[f"{2 * layer}.bias"] = torch.tensor(network.weights[f"bias{layer}"][:, 0])
    return state_dict


def _describe_network(stored: StoredModel, network: StoredNetwork) -> dict[str, Any]:
    problem, scaler = stored.description["problem"], network.scaler
    entry = {
        "fold": network.fold_index,
        "bag": network.bag_index,
        "input_shape": network.input_shape,
        "feature_indices": problem["fold_features"][network.fold_index] if "fold_features" in problem else None,
        "quantile_scaling": {name: values.tolist() for name, values in network.transform.items()} or None,
    }
    if stored.description["classes"]:
        return entry
    target_scale, target_center = scaler.problem.target_scale, scaler.problem.target_center
    scale, center = (1, 0) if scaler.problem.target_transform else (target_scale, target_center)
    bounds = {"max_output": scaler.limit, "min_prediction": scaler.floor * target_scale + target_center}
    return (
        entry
        | {"output_scale": scaler.scale * scale, "output_offset": scaler.center * scale + center}
        | {name: bound if math.isfinite(bound) else None for name, bound in bounds.items()}
    )


def _build_input_files(stored: StoredModel, fields: dict[str, Any]) -> dict[str, bytes]:
    """Return model.json with `fields`, and the package that encodes raw rows."""
    encoding = stored.description["encoding"]
    description = {
        "classes": stored.description["classes"],
        **fields,
        "feature_count": count_features(encoding),
        "feature_columns": list_feature_columns(encoding),
        "encoding": encoding,
    }
    package = read_runtime_files() | {"__init__.py": b"from .input_encoder import encode_inputs as encode_inputs\n"}
    return {
        "model.json": json.dumps(description, indent=1).encode(),
        **{f"{_PACKAGE_NAME}/{path}": content for path, content in package.items()},
    }
