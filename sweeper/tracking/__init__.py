"""MLflow tracking: synchronizes each sweep's journal to MLflow, outside the training process."""

import os

from ..network_isolation import TELEMETRY_OPT_OUT_ENVIRONMENT

os.environ.update(TELEMETRY_OPT_OUT_ENVIRONMENT)  # before any module of this package imports MLflow
