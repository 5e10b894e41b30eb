"""Environment variables that disable outbound requests by Ray, MLflow and onnxruntime. Set them before those load."""

import os
import secrets
import site
from pathlib import Path

TELEMETRY_OPT_OUT_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # a closed port, for the one report that says "disabled"
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would upload the working directory
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "ORT_DISABLE_TELEMETRY": "1",
}


def prepare_local_ray_environment(home_directory: Path) -> dict[str, str]:
    """Write Ray's bootstrap config to `home_directory`, and return the additional variables for a local Ray node."""
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}")  # else Ray queries cloud metadata
    return {
        "HOME": str(home_directory),
        "PYTHONUSERBASE": site.getuserbase(),  # packages installed with --user are found through HOME
        "RAY_TMPDIR": str(home_directory),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # listen on loopback only
        # Some of Ray's processes would otherwise connect to each other through the user's proxy.
        "no_proxy": f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}".rstrip(","),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
