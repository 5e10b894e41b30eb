"""The undocumented parts of Ray Jobs: package uploads, and a job's configuration and log file."""

import hashlib
import json
import os
import time
from contextlib import suppress
from pathlib import Path

_JOB_CONFIG_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def get_package_location(archive: bytes) -> tuple[str, str]:
    """Return the HTTP path and the URI of a zip archive. Only Ray's own client has a public upload call."""
    file_name = f"_ray_pkg_{hashlib.sha256(archive).hexdigest()[:32]}.zip"
    return f"/api/packages/gcs/{file_name}", f"gcs://{file_name}"


def read_job_context() -> tuple[str, dict[str, str]]:
    """Return the id and metadata of the job that this process runs in.

    The public runtime context lacks the metadata. Removing working_dir stops workers from downloading the job's
    files.
    """
    config = json.loads(os.environ[_JOB_CONFIG_VARIABLE])
    config["runtime_env"].pop("working_dir", None)
    os.environ[_JOB_CONFIG_VARIABLE] = json.dumps(config)
    return config["metadata"]["job_submission_id"], config["metadata"]


def get_log_directory() -> Path:
    """Return the log directory of this Ray session. Call it inside a job, before standard output is redirected."""
    return Path("/dev/stdout").resolve().parent


def delete_old_job_logs(prefix: str, max_age_seconds: float) -> None:
    """Delete the old logs of jobs whose id starts with `prefix`. Call it inside a job.

    Ray keeps all job logs in one directory until the head exits, and has no call to delete them.
    """
    for log_file in get_log_directory().glob(f"job-driver-{prefix}*.log"):
        with suppress(FileNotFoundError):
            if time.time() - log_file.stat().st_mtime > max_age_seconds:
                log_file.unlink()
