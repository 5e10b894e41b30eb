"""A sweep with its in-memory data, in a form that can be pickled for another process."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.readers.in_memory import convert_rows
from ..data.source import PLACEHOLDERS, InMemoryRows
from ..driver.events import EventListener, NoteEvent
from ..errors import InputError
from ..planning.sweep_builder import PreparedSweep, prepare_sweep
from ..planning.sweep_naming import assign_name
from ..spec.loader import load_spec, parse_spec
from ..spec.sweep_spec import SweepSpec
from ..spec.yaml_document import YamlDocument, parse_document
from ..store.workspace import Workspace
from . import PathLike

DEFAULT_NAME = "sweep"


@dataclass(frozen=True)
class SweepRequest:
    """The arguments of `sweeper.run` that define the sweep."""

    sweep: Path | str
    """The absolute path of a sweep file, or a dict as JSON."""
    overrides: list[str]
    """As for `--set`. They put the placeholders and the target under `data`."""
    in_memory_rows: dict[str, InMemoryRows]
    """By placeholder."""

    def load_spec(self, is_remote: bool = False) -> tuple[SweepSpec, YamlDocument]:
        """Return the spec and its document. Raises InputError."""
        if isinstance(self.sweep, Path):
            return load_spec(self.sweep, self.overrides, is_remote)
        document = parse_document(self.sweep, DEFAULT_NAME)
        document.line_numbers.clear()  # they are those of the JSON text
        document.override_source_name = DEFAULT_NAME
        return parse_spec(document, Path.cwd(), DEFAULT_NAME, self.overrides, is_remote), document

    def prepare_sweep(self) -> PreparedSweep:
        """Load the data and the code. Raises InputError."""
        return prepare_sweep(*self.load_spec(), self.in_memory_rows)


def build_request(
    sweep: PathLike | Mapping[str, Any], values: Mapping[str, Any], target: str | None = None
) -> SweepRequest:
    """Return the request. `values` has a DataFrame, a pair (x, y) or None by key under `data`. Raises InputError."""
    if not isinstance(sweep, Mapping | str | os.PathLike):
        raise InputError(f"sweep must be a sweep file's path or a dict, not {type(sweep).__name__}; pass rows as data=")
    placeholders = {key: PLACEHOLDERS[key] for key, value in values.items() if value is not None}
    settings: dict[str, Any] = placeholders | ({} if target is None else {"target": str(target)})
    path_or_text = _dump_json(sweep) if isinstance(sweep, Mapping) else Path(sweep).absolute()
    if not placeholders:
        return SweepRequest(path_or_text, format_overrides("data", settings), {})

    data_settings = SweepRequest(path_or_text, format_overrides("data", settings), {}).load_spec(is_remote=True)[0].data
    assert data_settings is not None
    target, in_memory_rows = data_settings.target, {}
    for key, placeholder in placeholders.items():
        in_memory_rows[placeholder], target_name = convert_rows(placeholder.strip("<>"), values[key], target)
        if key == "source":
            settings["target"] = target = target_name
    return SweepRequest(path_or_text, format_overrides("data", settings), in_memory_rows)


def announce_sweep(
    request: SweepRequest, workspace: Workspace, listener: EventListener, record_name: Callable[[str], None]
) -> PreparedSweep:
    """Return the prepared sweep, after passing its name in `workspace` to `record_name` and its plan to `listener`."""
    from ..terminal.plan_summary import summarize_sweep

    sweep = assign_name(request.prepare_sweep(), workspace)
    record_name(sweep.metadata.spec.name)
    listener(NoteEvent(text="\n".join(summarize_sweep(sweep))))
    return sweep


def format_overrides(section: str, settings: Mapping[str, Any]) -> list[str]:
    """Return the overrides that set these keys under `section`."""
    return [f"{section}.{key}={_dump_json(value)}" for key, value in settings.items()]


def _dump_json(value: Any) -> str:
    return json.dumps(value, default=_to_json_value, ensure_ascii=False)


def _to_json_value(value: Any) -> Any:
    """Convert a path, mapping, range or array to a JSON-serializable value. Raises InputError for other types."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping | range):
        return list(value) if isinstance(value, range) else dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "columns"):
        raise InputError("a DataFrame is not part of the sweep; pass it as in sweeper.run(sweep, data=frame)")
    hint = '; write a range as {"min": 0.001, "max": 0.1, "scale": "log"}' if hasattr(value, "rvs") else ""
    raise InputError(f"sweep values must be numbers, strings, lists or dicts, got {value!r:.80}{hint}")
