"""MLflow's tracking app, for serving inside this process.

Reason: `mlflow server` imports MLflow twice, in processes that can outlive this one, and it adds the Assistant,
which runs commands and sends data out.
Fallback: `mlflow server --backend-store-uri` serves the same store.
"""

import os
from pathlib import Path
from typing import Any

from .index_page import replace_index_page


def create_wsgi_app(tracking_uri: str, registry_uri: str, artifact_root: Path) -> Any:
    """Open the stores, and return the WSGI app that serves them."""
    os.environ.update(
        {
            "_MLFLOW_SERVER_FILE_STORE": tracking_uri,
            "_MLFLOW_SERVER_REGISTRY_STORE": registry_uri,
            "_MLFLOW_SERVER_ARTIFACT_ROOT": artifact_root.as_uri(),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_ENABLE_AI_GATEWAY": "false",
        }
    )
    from mlflow.server import app, handlers  # reads the environment on import

    handlers.initialize_backend_stores()
    replace_index_page(app)
    return app
