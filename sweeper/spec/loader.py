"""Loads a sweep file into a SweepSpec, or raises one InputError that lists all of its errors."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data.source import BUILT_IN
from ..errors import InputError
from . import overrides
from .block_values import list_block_values
from .code_inspection import INJECTED_ARGUMENTS, CodeReference, ModelSignature, parse_signature
from .command_template import find_script_index, iterate_template_errors
from .initial_points import parse_initial_points
from .optuna_port import describe_optuna_port
from .parameter_parsing import ParameterParser, ParameterScope
from .parameter_usage import check_dependencies, list_extension_names
from .parameters import METRIC_GOALS
from .search_space import Block, count_grid_points
from .section_validation import validate_section
from .settings import MAX_CANDIDATES, SweepSettings
from .sweep_spec import DATA_PATH_KEYS, NON_FILE_SOURCES, SweepSpec, resolve_path
from .wandb_translation import WANDB_KEYS, is_wandb_file, translate_document
from .yaml_document import MAX_DOCUMENT_BYTES, KeyPath, YamlDocument, parse_document, read_document, suggest_name

_DATA_STRING_KEYS = ("source", "target", "drop", "weight", "group", "time", "sheet", "encoding", "missing")
STANDARD_INPUT = Path("-")


def load_spec(
    file: Path, override_arguments: Sequence[str] = (), is_remote: bool = False
) -> tuple[SweepSpec, YamlDocument]:
    """Return the spec and the document of a sweep file, or of standard input if `file` is STANDARD_INPUT."""
    if file == STANDARD_INPUT:
        document = parse_document(sys.stdin.buffer.read(MAX_DOCUMENT_BYTES + 1), "sweep")
        return parse_spec(document, Path.cwd(), "sweep", override_arguments, is_remote), document
    document = read_document(file)
    return parse_spec(document, file.absolute().parent, file.stem, override_arguments, is_remote), document


def parse_spec(
    document: YamlDocument,
    base_directory: Path,
    default_name: str,
    override_arguments: Sequence[str] = (),
    is_remote: bool = False,
) -> SweepSpec:
    """Apply the `--set` overrides to `document`, validate it, and return the spec.

    With `is_remote`, a data file with an absolute path need only exist on the cluster.
    """
    if not isinstance(document.content, dict):
        raise InputError(
            f"{document.source_name}: a sweep file must be a mapping with keys such as data, fixed and sweep; "
            "`sweeper init` writes one"
        )
    if is_wandb_file(document.content):
        override_arguments = _translate_wandb_file(document, override_arguments)
    for assignment in override_arguments:
        overrides.apply_override(document, assignment)
    content = {"name": default_name} | {key: value for key, value in document.content.items() if value is not None}
    _restore_raw_text(content, document)
    parameter_sections = {section: content.pop(section, None) for section in ("fixed", "sweep")}
    settings = validate_section(SweepSettings, content, document)

    # These checks read the raw content, so that an error in one section does not mask errors in another.
    scope = ParameterScope(_inspect_code(document, content, "model", base_directory), _has_user_loop(content))
    _inspect_code(document, content, "trainer", base_directory)
    _inspect_code(document, content, "tester", base_directory)
    _check_tester(document, content, base_directory)
    parser, earlier_error_count = ParameterParser(document, scope), len(document.errors)
    fixed = parser.parse_fixed(parameter_sections["fixed"])
    blocks = parser.parse_blocks(parameter_sections["sweep"], fixed)
    has_valid_parameters = len(document.errors) == earlier_error_count
    _check_files(document, content, base_directory, is_remote)
    _check_metric(document, content)
    _check_search(document, content, blocks)
    _check_code(document, content, scope.model_signature, [fixed | block for block in blocks])
    extension_names = list_extension_names(document, scope, fixed, blocks)
    if has_valid_parameters and not scope.has_custom_trainer:
        check_dependencies(document, list_block_values(document, fixed, blocks, extension_names))
    if settings and has_valid_parameters:
        settings.search = settings.search.model_copy(
            update={"initial": parse_initial_points(document, parser, settings.search, fixed, blocks)}
        )
    if settings and settings.trainer:
        _check_trainer_settings(document, settings)
    if settings and settings.command:
        _check_command(document, settings, [fixed | block for block in blocks], base_directory)
    if settings and has_valid_parameters:
        _check_probabilities(document, settings, blocks)
    document.raise_errors()
    assert settings is not None
    return SweepSpec(
        **dict(settings), fixed=fixed, blocks=blocks, base_directory=base_directory, extension_names=extension_names
    )


def _translate_wandb_file(document: YamlDocument, override_arguments: Sequence[str]) -> list[str]:
    """Apply the overrides of W&B's keys, translate the document, and return the other overrides."""
    remaining_overrides = []
    for assignment in override_arguments:
        if assignment.partition("=")[0].strip().partition(".")[0] in WANDB_KEYS:
            overrides.apply_override(document, assignment, WANDB_KEYS)
        else:
            remaining_overrides.append(assignment)
    translate_document(document)
    return remaining_overrides


def _has_user_loop(content: dict[str, Any]) -> bool:
    return "trainer" in content or "command" in content


def _restore_raw_text(content: dict[str, Any], document: YamlDocument) -> None:
    """Replace names and columns that were parsed as numbers, such as 2024 or 1.50, with their source text."""
    for key in content.keys() & {"name", "command"}:
        content[key] = document.restore_text(content[key], (key,))
    if isinstance(data := content.get("data"), dict):
        content["data"] = data | {
            key: document.restore_text(data[key], ("data", key)) for key in _DATA_STRING_KEYS if key in data
        }
        if isinstance(data.get("header"), list):
            content["data"]["header"] = document.restore_text(data["header"], ("data", "header"))


def _get_section(content: dict[str, Any], key: str, shorthand_key: str) -> dict[str, Any]:
    value = content.get(key)
    return value if isinstance(value, dict) else {shorthand_key: value}


def _inspect_code(
    document: YamlDocument, content: dict[str, Any], key: str, base_directory: Path
) -> ModelSignature | None:
    if key not in content:
        return None
    file, name = CodeReference.parse(str(content[key]))
    if not file.endswith(".py"):
        return ModelSignature()
    try:
        signature = parse_signature(path := Path(resolve_path(base_directory, file)), name)
        if key == "trainer" and (port := describe_optuna_port(path, CodeReference(file, name))):
            document.add_error((key,), port)
        return signature
    except (InputError, ValueError) as error:
        document.add_error((key,), f"cannot be used: {error}")
        return ModelSignature()


def _check_files(document: YamlDocument, content: dict[str, Any], base_directory: Path, is_remote: bool) -> None:
    if "data" not in content and not _has_user_loop(content):
        document.add_error(("data",), "is missing; set a source, as in `data: {source: digits}`")
    data = _get_section(content, "data", "source")
    configured_paths: list[tuple[KeyPath, Any]] = [(("data", key), data.get(key)) for key in DATA_PATH_KEYS]
    files = content.get("files")
    configured_paths += [
        (("files", index), file) for index, file in enumerate(files if isinstance(files, list) else [files])
    ]
    for key_path, configured_path in configured_paths:
        if not isinstance(configured_path, str) or not configured_path or configured_path.endswith("%"):
            continue
        resolved_path = resolve_path(base_directory, configured_path)
        is_external = key_path[0] == "data" and (
            resolved_path in NON_FILE_SOURCES
            or "://" in resolved_path
            or (is_remote and os.path.isabs(configured_path))
        )
        if not is_external and not os.path.exists(resolved_path):
            sibling_names = os.listdir(parent) if os.path.isdir(parent := os.path.dirname(resolved_path)) else []
            hint = suggest_name(os.path.basename(configured_path), [*BUILT_IN, *sibling_names])
            document.add_error(key_path, f"does not exist: {resolved_path}{hint}")


def _check_metric(document: YamlDocument, content: dict[str, Any]) -> None:
    metric, goal = content.get("metric"), content.get("goal")
    if metric is None:
        if _has_user_loop(content) and "data" not in content:
            owner = "trainer" if "trainer" in content else "command"
            document.add_error(("metric",), f"is missing; set it to the {owner}'s metric that ranks the candidates")
    elif not isinstance(metric, str):
        return
    elif metric in METRIC_GOALS:
        if goal in ("min", "max") and goal != METRIC_GOALS[metric]:
            document.add_error(("goal",), f"{goal} would select the worst {metric}; remove it")
    elif not _has_user_loop(content):
        document.add_error(("metric",), f"must be one of {', '.join(METRIC_GOALS)}{suggest_name(metric, METRIC_GOALS)}")
    elif goal is None:
        document.add_error(("metric",), f"{metric} is a custom metric; add `goal: min` or `goal: max`")


def _check_search(document: YamlDocument, content: dict[str, Any], blocks: list[Block]) -> None:
    search = _get_section(content, "search", "method")
    method = search.get("method") or "grid"
    if method in ("random", "tpe") and search.get("candidates") is None:
        document.add_error(("search",), f"needs a number of candidates, as in {{method: {method}, candidates: 100}}")
    if method == "grid" and search.get("candidates") is not None:
        document.add_error(("search", "candidates"), "requires `method: random` or `tpe`; a grid has every point")
    elif method == "grid" and (point_count := sum(map(count_grid_points, blocks))) > MAX_CANDIDATES:
        count_text = f"{point_count:,}" if point_count < 10**18 else "over 10^18"
        document.add_error(
            ("sweep",),
            f"has {count_text} points, and the limit for a grid is {MAX_CANDIDATES:,}; "
            "sample it with `search: {method: random, candidates: 1000}`",
        )
    if content.get("finalists") and content.get("replicates") == 1:
        document.add_error(("replicates",), "must be at least 2 to train the finalists on fresh seeds, not 1")


def _check_code(
    document: YamlDocument,
    content: dict[str, Any],
    model_signature: ModelSignature | None,
    parameter_sets: list[dict[str, Any]],
) -> None:
    if "model" in content and "trainer" in content:
        document.add_error(("trainer",), "and model are mutually exclusive; remove one")
    if "files" in content and "model" not in content and not _has_user_loop(content):
        document.add_error(("files",), "requires `model`, `trainer` or `command`")
    if content.get("nested") and "command" not in content:
        document.add_error(("nested",), "requires `command`")
    uses_halving = content.get("halving", False) not in (False, "no", "off")
    if "trainer" in content and uses_halving and not all("epochs" in names for names in parameter_sets):
        document.add_error(("halving",), "with a trainer needs `epochs` under fixed or sweep, to compute the rungs")
    for name in model_signature.required_arguments if model_signature else ():
        if name not in (*INJECTED_ARGUMENTS, "keep_prob") and not all(name in names for names in parameter_sets):
            document.add_error(
                ("model",),
                f"needs a value for {name} under fixed or sweep; sweeper supplies only {', '.join(INJECTED_ARGUMENTS)}",
            )


def _check_probabilities(document: YamlDocument, settings: SweepSettings, blocks: list[Block]) -> None:
    for name, probabilities in settings.search.probabilities.items():
        key_path, axes = ("search", "probabilities", name), [block[name] for block in blocks if name in block]
        if settings.search.method == "grid":
            document.add_error(key_path, "requires `method: random` or `tpe`; a grid has every point")
        elif any(not isinstance(axis, list) or len(axis) != len(probabilities) for axis in axes):
            document.add_error(key_path, f"needs one number for each value that `sweep` lists for {name}")
        elif not axes and name not in (document.content.get("fixed") or {}):
            document.add_error(key_path, "is not a swept parameter")


def _check_command(
    document: YamlDocument, settings: SweepSettings, parameter_sets: list[dict[str, Any]], base_directory: Path
) -> None:
    assert settings.command is not None
    for key in ("data", "model", "trainer", "folds", "ensemble"):
        if getattr(settings, key):
            document.add_error((key,), "cannot be combined with `command`, which loads and trains by itself; remove it")
    shared_names = [name for names in parameter_sets[:1] for name in names if all(name in s for s in parameter_sets)]
    for message in iterate_template_errors(settings.command, shared_names):
        document.add_error(("command",), message)
    for name in settings.nested:
        if any(name in names for names in parameter_sets):
            document.add_error(("nested",), f"lists {name}, which is a parameter; list only prefixes of `group.name`")
    if (script_index := find_script_index(settings.command)) is not None:
        script_path = resolve_path(base_directory, settings.command[script_index])
        if not os.path.isfile(script_path):
            document.add_error(("command",), f"runs a file that does not exist: {script_path}")
    halving = settings.halving
    if halving and not (halving.min_epochs or halving.rungs or "epochs" in shared_names):
        document.add_error(("halving",), "with a command needs `min_epochs`, or the parameter `epochs`")


def _check_tester(document: YamlDocument, content: dict[str, Any], base_directory: Path) -> None:
    if "tester" not in content:
        return
    if "trainer" not in content:
        document.add_error(("tester",), "requires `trainer`; sweeper tests a network or a model itself")
        return
    trainer_path, tester_path = (
        Path(resolve_path(base_directory, CodeReference.parse(str(content[key])).path or "."))
        for key in ("trainer", "tester")
    )
    root = os.path.commonpath([os.path.abspath(base_directory), os.path.abspath(trainer_path.parent)])
    if not tester_path.is_relative_to(root):
        document.add_error(("tester",), f"must be under {root}, with the sweep file and the trainer")


def _check_trainer_settings(document: YamlDocument, settings: SweepSettings) -> None:
    data = settings.data
    if settings.folds and not data:
        document.add_error(("folds",), "requires `data`, whose rows it divides")
    values: dict[KeyPath, object] = {
        ("ensemble",): settings.ensemble,
        ("data", "target_transform"): data and data.target_transform,
    }
    for key_path in filter(values.get, values):
        document.add_error(key_path, "requires sweeper's training loop; remove it, or use `model` instead of `trainer`")
