"""Writes a sweep's model in MLflow's format. These are plain files, so neither MLflow nor torch is imported."""

import hashlib
import json
import platform
import tempfile
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

import trainers

from .. import runtime
from ..errors import InputError
from ..results.presentation.model_summary import list_member_entries
from ..results.results import Results
from ..runtime.schema import get_inputs
from ..store.records import DatasetMetadata
from .requirements import list_requirements
from .signature import build_input_example, build_signature
from .stored_model import get_served_ensemble, read_stored_model, select_candidate, write_files

_TRAINING_ONLY_NAMES = ("kernel", "loops", "generator_trainer.py")


def export_model(results: Results, output_directory: Path, save: Callable[[Results, Path], None] | None = None) -> None:
    """Write the model to a user's directory, which must be new or empty. A new one appears atomically.

    `save` writes another format than MLflow's.
    """
    save = save or save_model
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(f"{output_directory} exists and is not an empty directory; choose another --output")
    output_directory = output_directory.resolve()
    output_directory.parent.mkdir(parents=True, exist_ok=True)
    if output_directory.exists():  # it can be a mount point or the shell's working directory
        save(results, output_directory)
        return
    with tempfile.TemporaryDirectory(prefix=".sweeper-", dir=output_directory.parent) as temporary_directory:
        save(results, Path(temporary_directory, "model"))
        Path(temporary_directory, "model").rename(output_directory)


def save_model(results: Results, output_directory: Path) -> None:
    """Write the model of the sweep, or of the candidate that `results` was opened with, into `output_directory`."""
    model, data = read_stored_model(results), results.metadata.data
    assert data is not None
    runtime_files = read_runtime_files()
    # The name depends on the content, so that exports of different versions of sweeper can share a process.
    package = f"sweeper_model_{hashlib.sha256(repr(runtime_files).encode()).hexdigest()[:12]}"
    python_version, requirements = (platform.python_version(), list_requirements(results.metadata, model.code_files))
    flavor = {
        "loader_module": f"{package}.predictor",
        "code": "code",
        "data": "data",
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": python_version,
    }
    example_info, example_files = build_input_example(model.description["encoding"])
    documents = {
        "MLmodel": {
            "flavors": {"python_function": flavor},
            "signature": build_signature(model.description),
            "saved_input_example_info": example_info,
            "metadata": _build_metadata(results, data),
            "mlflow_version": version("mlflow"),
            "model_uuid": uuid.uuid4().hex,
            "utc_time_created": str(datetime.now(UTC).replace(tzinfo=None)),
        },
        "python_env.yaml": {
            "python": python_version,
            "build_dependencies": ["pip", "setuptools", "wheel"],
            "dependencies": ["-r requirements.txt"],
        },
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python_version}", "pip", {"pip": requirements}],
        },
    }
    files = {
        **{name: yaml.safe_dump(document).encode() for name, document in documents.items()},
        **{f"code/{package}/{path}": content for path, content in runtime_files.items()},
        **{f"data/user_code/{path}": content for path, content in model.code_files.items()},
        **example_files,
        "data/model.json": json.dumps(model.description).encode(),
        **{f"data/weights-{index}.safetensors": weights for index, weights in enumerate(model.weights)},
        "requirements.txt": "".join(f"{requirement}\n" for requirement in requirements).encode(),
    }
    write_files(output_directory, files)


def read_runtime_files() -> dict[str, bytes]:
    """Return the unchanged source of `sweeper.runtime`, with `trainers` as a subpackage, except what only trains."""
    roots = {"": Path(runtime.__file__).parent, "trainers/": Path(trainers.__file__).parent}
    return {
        f"{prefix}{file.relative_to(root)}": file.read_bytes()
        for prefix, root in roots.items()
        for file in sorted(root.rglob("*.py"))
        if file.relative_to(root).parts[0] not in _TRAINING_ONLY_NAMES
    }


def _build_metadata(results: Results, data: DatasetMetadata) -> dict[str, Any]:
    origin: dict[str, Any]
    if ensemble := get_served_ensemble(results):
        origin = {"ensemble": list_member_entries(results, ensemble), "score": results.get_validation_score(ensemble)}
    else:
        fit = select_candidate(results).best_fit
        assert fit is not None
        epoch, score, _ = fit.best_history[-1]
        origin = {
            "candidate": fit.candidate_id,
            "seed": results.spec.get_seed(fit.replicate),
            "epoch": epoch,
            "score": score,
        }
    inputs = get_inputs(data.encoding)
    return {
        "sweep": results.name,
        "metric": results.metric,
        **origin,
        "data_hash": data.fingerprint,
        **({"columns": dict(inputs)} if isinstance(inputs, list) else {"row_shape": list(inputs)}),
    }
