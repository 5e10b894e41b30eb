"""The objects of the local `wandb` package."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any, Callable

_DEFAULTS_PATH = "config-defaults.yaml"


class Error(Exception):
    """The call is invalid, or needs a W&B server."""


class _NullType(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


class NullObject(metaclass=_NullType):
    """Accepts any arguments and method calls, and discards them."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        return getattr(type(self), name)


class _AttributeDict(dict):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the {type(self).__name__.lower()} has no key {name!r}")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


class Config(_AttributeDict):
    """The script's settings. A parameter of the sweep cannot be overwritten."""

    def __init__(self) -> None:
        super().__init__(_read_sweep_params())

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, _apply_overrides({name: value}, _read_sweep_params())[name])

    @property
    def _items(self) -> dict[str, Any]:
        return dict(self)

    def update(self, values: Any = None, allow_val_change: Any = None) -> None:  # type: ignore[override]
        """Add the settings of a mapping, a namespace or a YAML file."""
        for name, value in _convert_to_dict(values).items():
            self[name] = value

    def setdefaults(self, values: Any) -> None:
        """Add the settings that are not yet set."""
        self.update({name: value for name, value in _convert_to_dict(values).items() if name not in self})

    def as_dict(self) -> dict[str, Any]:
        """Return a plain copy."""
        return dict(self)


class Summary(_AttributeDict):
    """The last value of each logged name, and the values that the script assigns."""


class Run:
    """Reports metrics to the worker."""

    DISCARDING_METHODS = (
        *("watch", "unwatch", "save", "alert", "define_metric", "mark_preempting", "log_code", "_label"),
        *("log_artifact", "link_artifact", "log_model", "link_model"),
    )
    DOWNLOADING_METHODS = ("use_artifact", "use_model", "restore")
    entity = group = job_type = notes = url = sweep_url = project_url = None
    sweep_id = "local"
    resumed = disabled = False
    offline = True

    def __init__(self, on_finish: Callable[[], None], options: dict[str, Any]) -> None:
        self.id = options.get("id") or "{SWEEPER_CANDIDATE_ID}-{SWEEPER_SEED}".format_map(os.environ)
        self.name, self.project = options.get("name") or self.id, options.get("project") or "local"
        self.tags, self.path = tuple(options.get("tags") or ()), f"local/{self.project}/{self.id}"
        self.config, self.summary, self.settings, self.step = Config(), Summary(), NullObject(), 0
        self._on_finish: Callable[[], None] | None = on_finish
        self._logged_names: set[str] = set()
        if os.path.isfile(_DEFAULTS_PATH):
            self.config.update(_DEFAULTS_PATH)
        _report_event("init", None)

    @property
    def dir(self) -> str:
        """A directory in the project for the run's files."""
        directory = os.path.abspath(os.path.join("wandb", f"run-{self.id}", "files"))
        os.makedirs(directory, exist_ok=True)
        return directory

    def log(self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, **_: Any) -> None:
        """Report the numbers in `data`. Media and text are discarded."""
        self.summary.update(data)
        self._logged_names.update(data)
        self.step = self.step + (commit is not False) if step is None else step + bool(commit)
        _report_event("metrics", _select_numbers(data))

    def finish(self, *_: Any, **__: Any) -> None:
        """Report the summary's values that were never logged."""
        on_finish, self._on_finish = self._on_finish, None
        if on_finish:
            values = {name: value for name, value in self.summary.items() if name not in self._logged_names}
            _report_event("metrics", _select_numbers(values))
            on_finish()

    def get_url(self) -> None:
        """Return None, as an offline run does."""

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def __getattr__(self, name: str) -> Any:
        if name in self.DISCARDING_METHODS:
            return NullObject
        reason = "needs a W&B server" if name in self.DOWNLOADING_METHODS else "is not available"
        raise AttributeError(f"{name} {reason}; sweeper replaces wandb with a local package")


def generate_id(length: int = 8) -> str:
    """Return a random id, without using the script's random state."""
    return os.urandom(length).hex()[:length]


def _read_sweep_params() -> dict[str, Any]:
    return json.loads(os.environ.get("SWEEPER_PARAMS", "{}"))


def _apply_overrides(value: Any, override: Any) -> Any:
    if not (isinstance(value, Mapping) and isinstance(override, dict)):
        return override
    return {**value, **{name: _apply_overrides(value.get(name), item) for name, item in override.items()}}


def _convert_to_dict(values: Any) -> dict[str, Any]:
    if isinstance(values, (str, os.PathLike)):
        import yaml

        with open(values, "rb") as file:
            content = yaml.safe_load(file) or {}
        return {
            name: item["value"] if isinstance(item, dict) and "value" in item else item
            for name, item in content.items()
        }
    if values is None or hasattr(values, "keys"):
        return dict(values or {})
    if hasattr(values, "flag_values_dict"):  # absl.flags
        return values.flag_values_dict()
    return values._asdict() if hasattr(values, "_asdict") else vars(values)


def _select_numbers(values: Mapping[str, Any]) -> dict[str, Any]:
    numbers: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            numbers[str(name)] = _select_numbers(value)
        elif not isinstance(value, (str, bytes, NullObject)):
            try:
                numbers[str(name)] = float(value.item() if hasattr(value, "item") else value)
            except (TypeError, ValueError, RuntimeError, OverflowError):  # not a scalar
                continue
    return numbers


def _report_event(kind: str, value: Any) -> None:
    descriptor = os.open(os.environ["SWEEPER_EVENTS_PATH"], os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, json.dumps([kind, value]).encode() + b"\n")
    finally:
        os.close(descriptor)
