"""The sections of the sweep file other than `fixed` and `sweep`. Docstrings become JSON schema descriptions."""

import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from .command_template import parse_command

MAX_CANDIDATES = 100_000
MAX_FOLDS = 20
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PATTERN = r"(\d+(?:\.\d+)?) ?(s|m|h|d)(?:ec|econds?|in|inutes?|ours?|ays?)? ?"
_CODE_REFERENCE_PATTERN = r"^.+\.py:[A-Za-z_]\w*$"


def parse_duration(duration: str) -> float:
    """Return a duration such as 1h30m in seconds."""
    return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_DURATION_PATTERN, duration))


def _validate_duration(value: Any) -> Any:
    if value is not None and not (
        isinstance(value, str) and re.fullmatch(f"({_DURATION_PATTERN})+", value) and parse_duration(value)
    ):
        raise ValueError("must be a duration with its unit, such as 90s, 10m or 1h30m")
    return value


def _parse_fraction_or_path(value: Any) -> Any:
    if isinstance(value, str) and (percent := re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value)):
        value = float(percent[1]) / 100
    if not (value is None or isinstance(value, str) or (type(value) in (int, float) and 0 <= value < 1)):
        raise ValueError("must be a fraction of the rows, such as 0.2, or a file")
    return value


def _parse_boolean_shorthand(value: Any) -> Any:
    keyword = str(value).lower()
    return {} if keyword in ("true", "yes", "on") else None if keyword in ("false", "no", "off") else value


def _convert_to_list(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


FractionOrPath = Annotated[float | str | None, BeforeValidator(_parse_fraction_or_path)]
StringList = Annotated[list[str], BeforeValidator(_convert_to_list)]


class SettingsSection(BaseModel):
    """A section of the sweep file. Unknown keys and non-finite numbers are errors."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class DataSettings(SettingsSection):
    """The data source, and how it is parsed and split."""

    source: str = Field(min_length=1)
    """digits, circle, mnist; a table (CSV, Excel, Parquet, JSON lines, ARFF); an .npz file; IDX files."""
    target: str | None = None
    """For tables: the column to predict."""
    drop: StringList = []
    """For tables: columns to exclude."""
    weight: str | None = None
    """For tables: the column of row weights for the training loss and every metric. It is not an input."""
    target_transform: Literal["log"] | None = None
    """For regression: fit the target's logarithm. Scores and predictions stay in the target's units."""
    task: Literal["classification", "regression"] | None = None
    """Inferred by default."""
    validation: FractionOrPath = None
    """A fraction of the rows, or a separate file."""
    test: FractionOrPath = None
    """A fraction of the rows, or a separate file; 0 for none."""
    group: str | None = None
    """For tables: the column whose equal values stay in one split, or none. Inferred by default."""
    time: str | None = None
    """For tables: the column whose latest rows form the validation and test splits."""
    columns: dict[str, Literal["number", "category", "date"]] = {}
    """For tables: column names with their types. Inferred by default."""
    header: bool | list[str] | None = None
    """For tables: whether the first row names the columns, or the names for a file without a header."""
    delimiter: str | None = Field(None, pattern=r"^([\t -!#-~]|tab|\\t)$")
    """For text tables: the character between cells, or tab. Inferred by default."""
    decimal: Literal[".", ","] | None = None
    """For tables: the decimal separator. Inferred by default."""
    encoding: str | None = None
    """For text tables: the character encoding, such as latin-1. Inferred by default."""
    sheet: str | None = None
    """For Excel files: the name of the sheet. Default: the first."""
    missing: Annotated[
        list[str] | None, BeforeValidator(lambda value: value if value is None else _convert_to_list(value))
    ] = None
    """For tables: the cells that mean a missing value, besides an empty one. Default: NA, ?, null and similar."""


class SearchSettings(SettingsSection):
    """How candidates are proposed."""

    method: Literal["grid", "random", "tpe"] = "grid"
    candidates: int | None = Field(default=None, ge=1, le=MAX_CANDIDATES)
    """The number of candidates, for random and tpe."""
    target: float | None = None
    """Start no further candidate once one has reached this score."""
    probabilities: dict[str, list[Annotated[float, Field(gt=0)]]] = {}
    """By parameter name: the relative probability with which random search draws each of its listed values."""
    initial: Annotated[list[dict[str, Any]], BeforeValidator(_convert_to_list)] = []
    """Configurations to try first: values of swept parameters, by name."""


class HalvingSettings(SettingsSection):
    """The schedule of successive halving."""

    min_epochs: int | None = Field(None, ge=1)
    """Epochs that every candidate trains. Default: a ninth of the maximum of epochs."""
    factor: float = Field(4, ge=1.5, le=100)
    """Each rung keeps 1/factor of the candidates, and trains them factor times as long."""
    rungs: list[Annotated[int, Field(ge=1)]] | None = Field(None, min_length=1, max_length=100)
    """The epochs after which candidates are compared, instead of those that follow from min_epochs."""


class ResourceSettings(SettingsSection):
    """The resources that each pack requests."""

    cpus: float | None = Field(default=None, gt=0)
    """CPUs per pack."""
    gpus: float | None = Field(default=None, ge=0, le=1)
    """The fraction of a GPU per pack; 0 uses only CPUs."""


class SweepSettings(SettingsSection):
    """The top-level settings of a sweep."""

    name: str = Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")
    """Default: the file's name without its extension."""
    experiment: str | None = Field(None, min_length=1, max_length=400, pattern=r"^[^\x00-\x1f\x7f]*$")
    """The name of the MLflow experiment. Default: the sweep's name."""
    data: Annotated[
        DataSettings | None, BeforeValidator(lambda value: {"source": value} if isinstance(value, str) else value)
    ] = None
    metric: str | None = None
    """The metric that ranks the candidates. Default val_accuracy for classification and val_rmse for regression."""
    goal: Literal["min", "max"] | None = None
    """Required only for a custom metric."""
    seed: int = Field(0, ge=0, lt=2**31)
    search: Annotated[
        SearchSettings, BeforeValidator(lambda value: {"method": value} if isinstance(value, str) else value)
    ] = SearchSettings()
    halving: Annotated[HalvingSettings | None, BeforeValidator(_parse_boolean_shorthand)] = None
    """Prune the worse candidates early: true, or {min_epochs, factor}."""
    folds: int | None = Field(None, ge=2, le=MAX_FOLDS)
    """Cross-validate: each candidate trains one network per fold, is scored out of fold, and predicts their mean."""
    ensemble: bool = False
    """Make the sweep's model a weighted mean of candidates, selected on the validation rows."""
    replicates: int | None = Field(None, ge=1, le=100)
    """Seeds per candidate. Default 1, or 5 with finalists."""
    finalists: int | None = Field(None, ge=1, le=MAX_CANDIDATES)
    """Train the additional seeds only for this many of the best candidates."""
    time_limit: Annotated[str | None, BeforeValidator(_validate_duration)] = None
    """Such as 10m: stop cleanly and report the best so far."""
    model: str | None = Field(None, pattern=_CODE_REFERENCE_PATTERN)
    """file.py:Name of your nn.Module."""
    trainer: str | None = Field(None, pattern=_CODE_REFERENCE_PATTERN)
    """file.py:function of your own loop, which yields a dict of metrics each epoch, or returns a number or a dict."""
    tester: str | None = Field(None, pattern=_CODE_REFERENCE_PATTERN)
    """file.py:function that scores the winner of a trainer on the test rows."""
    command: Annotated[list[str] | None, BeforeValidator(parse_command)] = None
    """The command line of your script, which prints its metrics after each epoch."""
    nested: StringList = []
    """For command: each group whose parameters, named group.name, are passed as one mapping."""
    files: StringList = []
    """Additional files and directories that your code reads."""
    resources: ResourceSettings = ResourceSettings()
