"""The routes and messages between the bulk sink and `mlflow server --app-name sweeper`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, StringConstraints

from .entities import Run, RunUpdate

BASE_PATH = "/api/sweeper/1"
"""Under /api, where MLflow checks a request's origin. Increment the version when a message changes."""
SUPPORTED_RESPONSE = "runs in bulk"
"""The response at BASE_PATH of a server that supports bulk writes."""
UNSUPPORTED_PREFIX = "Bulk writes are disabled: "
"""The start of the response at BASE_PATH of a server whose store does not support them. The reason follows."""
MAX_POINT_COUNT = 50_000
"""Per request. Postgres writes that many in a few seconds."""
MAX_REQUEST_BYTES = 64 * 2**20


class ListRunsResponse(BaseModel):
    """The active runs of an experiment."""

    runs: list[Run]


class WriteRunsRequest(BaseModel):
    """Run updates, keyed by run id."""

    model_config = ConfigDict(ser_json_inf_nan="constants")

    by_run: dict[Annotated[str, StringConstraints(pattern="^[0-9a-f]{32}$")], RunUpdate]


def build_runs_path(experiment_id: str) -> str:
    """Return the path that lists (GET) and writes (PUT) an experiment's runs."""
    return f"{BASE_PATH}/experiments/{experiment_id}/runs"
