"""The configured tracking URI, and links into MLflow's UI."""

import os

from .redaction import redact_uri

UI_PORT = 5001
"""The default port of `sweeper ui`. The cluster's MLflow has 5000."""
WORKFLOW_QUERY = "workflowType=machine_learning"
"""Without this query parameter, a link opens MLflow's GenAI pages."""
HTTP_SCHEMES = ("http://", "https://")


def get_configured_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI, or None if it is unset or empty."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def get_registry_uri(tracking_uri: str) -> str:
    """Return MLFLOW_REGISTRY_URI, or else `tracking_uri`."""
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri


def get_server_url() -> str | None:
    """Return the browser URL of the configured MLflow server, or None if there is no server."""
    for uri in (os.environ.get("SWEEPER_MLFLOW_URL"), get_configured_uri()):
        if uri and uri.startswith(HTTP_SCHEMES):
            return redact_uri(uri).rstrip("/")
    return None


def get_local_url(port: int = UI_PORT) -> str:
    """Return the URL of `sweeper ui` on `port`."""
    return f"http://127.0.0.1:{port}"


def parse_server_url(link: str | None) -> str | None:
    """Return the server URL in a leaderboard link, or None if the link is to `sweeper ui`."""
    base_url = (link or "").partition("/#/")[0]
    return base_url if base_url and base_url != get_local_url() else None


def parse_experiment_id(link: str | None) -> str | None:
    """Return the experiment id in a leaderboard link, if it has one."""
    return (link or "").partition("/#/experiments/")[2].partition("/")[0] or None


def format_link_hint(link: str) -> str:
    """Return the text to print before a link that works only while `sweeper ui` runs, or "" for another."""
    return "" if parse_server_url(link) else ", while `sweeper ui` runs"


def build_leaderboard_link(experiment_id: str, view_key: str) -> str:
    """Return the link to an experiment's run table, in the saved view `view_key`."""
    return f"{get_server_url() or get_local_url()}/{build_view_fragment(experiment_id, view_key)}"


def build_view_fragment(experiment_id: str, view_key: str) -> str:
    """Return the URL fragment of an experiment's run table, in the saved view `view_key`."""
    return f"#/experiments/{experiment_id}/runs?viewStateShareKey={view_key}&{WORKFLOW_QUERY}"


def build_run_fragment(experiment_id: str, run_id: str, tab_path: str = "") -> str:
    """Return the URL fragment of a run's page, or of a tab such as `/artifacts`."""
    return f"#/experiments/{experiment_id}/runs/{run_id}{tab_path}?{WORKFLOW_QUERY}"


def build_model_fragment(experiment_id: str, model_uri: str) -> str:
    """Return the URL fragment of a logged model's page."""
    return f"#/experiments/{experiment_id}/models/{model_uri.removeprefix('models:/')}?{WORKFLOW_QUERY}"


def build_chart_link(leaderboard_link: str) -> str:
    """Return the link to the charts of a leaderboard's saved view."""
    return f"{leaderboard_link}&compareRunsMode=CHART"
