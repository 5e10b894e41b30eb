"""An HTTP client for Ray's Jobs API.

Ray's client takes a second to import, has no timeouts, and lets RAY_ADDRESS override its address argument.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ..errors import InputError, SweeperError
from .ray_internals.jobs import get_package_location

if TYPE_CHECKING:
    import requests

    from .resource_allocation import NodeResources

MAX_UPLOAD_BYTES = 100 * 2**20 - 1024
_TIMEOUT_SECONDS = (5, 120)
"""Seconds to connect, and to wait for a response."""


class ClusterUnavailableError(SweeperError):
    """The cluster did not respond, or has no record of the job, as after a restart of its head."""


@dataclass(frozen=True)
class JobState:
    """The status of a Ray job."""

    id: str
    is_terminal: bool
    message: str
    metadata: dict[str, str]
    start_time: int
    """Milliseconds since the epoch, by the head's clock. Likewise `end_time`."""
    end_time: int | None


class JobsClient:
    """A connection to a cluster. The constructor checks the address, the token and the Ray version."""

    def __init__(self, address: str) -> None:
        import requests

        self.address = _normalize_address(address)
        self._session, self._token = requests.Session(), _read_token()
        # A proxy would receive the token, and cannot reach this machine's loopback interface.
        self._session.trust_env = urlsplit(self.address).hostname not in ("127.0.0.1", "localhost", "::1")
        try:
            cluster_version = self._send_request("GET", "/api/version").json()["ray_version"]
        except ValueError, LookupError, TypeError:
            raise SweeperError(self._format_wrong_server_error()) from None
        if cluster_version.split(".")[:2] != (client_version := version("ray")).split(".")[:2]:
            raise SweeperError(
                f"the cluster at {self.address} runs Ray {cluster_version}, and sweeper uses {client_version}"
            )

    def list_nodes(self) -> list[NodeResources]:
        """Return the declared resources of the live nodes."""
        nodes = self._list_live_nodes()
        return [(node["resources_total"].get("CPU", 0), node["resources_total"].get("GPU", 0)) for node in nodes]

    def submit_job(self, job_id: str, entrypoint: str, metadata: dict[str, str], archive: bytes | None) -> None:
        """Start a job in a directory that holds the files of the zip `archive`."""
        body: dict[str, Any] = {"submission_id": job_id, "entrypoint": entrypoint, "metadata": metadata}
        if archive:
            upload_path, package_uri = get_package_location(archive)
            self._send_request("PUT", upload_path, data=archive)
            body["runtime_env"] = {"working_dir": package_uri}
        self._send_request("POST", "/api/jobs/", json=body)

    def get_job_state(self, job_id: str) -> JobState:
        """Return the state of one job."""
        return _parse_job_state(self._send_request("GET", f"/api/jobs/{job_id}").json())

    def list_job_states(self) -> list[JobState]:
        """Return the states of all submitted jobs."""
        return [_parse_job_state(job) for job in self._send_request("GET", "/api/jobs/").json() if job["submission_id"]]

    def get_job_logs(self, job_id: str) -> str:
        """Return the job's output so far."""
        return self._send_request("GET", f"/api/jobs/{job_id}/logs").json()["logs"]

    def delete_job(self, job_id: str) -> None:
        """Delete the record of a job that has ended. Within a few seconds of its end, Ray would recreate it."""
        self._send_request("DELETE", f"/api/jobs/{job_id}")

    def read_head_log_file(self, file_name: str) -> bytes:
        """Return a file from the head's log directory. Raises ClusterUnavailableError if it does not exist."""
        head_ids = [node["node_id"] for node in self._list_live_nodes() if node["is_head_node"]]
        query = {"node_id": head_ids[:1], "filename": file_name, "lines": -1}
        return self._send_request("GET", "/api/v0/logs/file", params=query).content

    def _list_live_nodes(self) -> list[dict[str, Any]]:
        query = "limit=10000&filter_keys=state&filter_predicates==&filter_values=ALIVE"
        return self._send_request("GET", f"/api/v0/nodes?{query}").json()["data"]["result"]["result"]

    def _send_request(self, method: str, path: str, **kwargs: Any) -> requests.Response:
        import requests

        try:
            response = self._session.request(
                method,
                self.address + path,
                auth=self._add_token_header,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
                **kwargs,
            )
        except requests.RequestException as error:
            raise ClusterUnavailableError(
                f"cannot reach a cluster at {self.address}: {_get_root_cause(error)}"
            ) from None
        cluster = f"the cluster at {self.address}"
        if response.status_code == 200:
            return response
        if response.status_code == 401 and self._token:
            raise SweeperError(f"{cluster} takes no token: unset RAY_AUTH_TOKEN, or set RAY_AUTH_MODE=disabled")
        if response.status_code == 401:
            raise SweeperError(f"{cluster} needs its token in RAY_AUTH_TOKEN; `make cluster` keeps it in docker/.env")
        if response.status_code == 403:
            raise SweeperError(f"{cluster} refused the token: set RAY_AUTH_TOKEN to the cluster's token")
        if path == "/api/version" and response.status_code < 500:
            raise SweeperError(self._format_wrong_server_error())
        raise ClusterUnavailableError(f"{cluster} answered {response.status_code}: {get_last_line(response.text)}")

    def _add_token_header(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _format_wrong_server_error(self) -> str:
        return f"{self.address} responds, but not as Ray's job server, which is usually on port 8265"


def get_last_line(text: str) -> str:
    """Return the last line of `text`, truncated to 300 characters."""
    return text.strip().rpartition("\n")[2][:300]


def _normalize_address(address: str) -> str:
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.username or parts.password:
            raise InputError("--address takes no login; the cluster's token goes in RAY_AUTH_TOKEN")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise InputError(f"--address must look like http://127.0.0.1:8265, not {address!r}")


def _read_token() -> str:
    """Return the token from the sources that Ray's tools use, or an empty string."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return ""
    token, configured_path = os.environ.get("RAY_AUTH_TOKEN", ""), os.environ.get("RAY_AUTH_TOKEN_PATH")
    token_file = Path(configured_path or "~/.ray/auth_token").expanduser()
    token = (token or (token_file.read_text() if configured_path or token_file.exists() else "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("RAY_AUTH_TOKEN must be one line of printable ASCII characters")
    return token


def _parse_job_state(job: dict[str, Any]) -> JobState:
    is_terminal = job["status"] not in ("PENDING", "RUNNING")
    message, metadata = job["message"] or "", job["metadata"] or {}
    return JobState(job["submission_id"], is_terminal, message, metadata, job["start_time"], job["end_time"])


def _get_root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return get_last_line(getattr(error, "strerror", None) or str(error))
