"""Requests through MLflow's HTTP layer, and retries of rate-limited requests.

Reason: the bulk routes need the client's credentials and TLS settings. MLflow's public retry setting covers
every error at once, so it would repeat a `create_run` that timed out and wait for minutes on a server that is
down, and its exceptions omit Retry-After.
Fallback: `MlflowClient`, with the sync worker's retries.
"""

import itertools
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from mlflow.utils import rest_utils
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.request_utils import _get_http_response_with_retries
from requests import Response
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

RATE_LIMIT_TIMEOUT_SECONDS = 15.0
"""How long one request is retried, once it has had MIN_ATTEMPT_COUNT attempts."""
MIN_ATTEMPT_COUNT = 3
MAX_RETRY_AFTER_SECONDS = 65.0
"""A per-minute limit is waited for. During a longer Retry-After, requests fail without being sent."""
_MIN_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 4.0

_retry_time_by_host: dict[str, float] = {}


def send_request(uri: str, method: str, path: str, **options: Any) -> Response:
    """Send a request to the server `uri` with the client's credentials, and return the response."""
    return rest_utils.http_request(get_default_host_creds(uri), path, method, raise_on_status=False, **options)


def read_response(response: Response, path: str) -> bytes:
    """Return the body of a successful response, or raise the MlflowException that it describes."""
    return rest_utils.verify_rest_response(response, path).content


def enable_rate_limit_retries() -> None:
    """Make every MLflow request in this process wait and retry on status 429."""
    rest_utils._get_http_response_with_retries = _send_with_rate_limit_retries  # type: ignore[assignment]


def _send_with_rate_limit_retries(
    method: str, url: str, max_retries: int, factor: float, jitter: float, retry_codes: Any, *args: Any, **options: Any
) -> Response:
    """Repeat a request while it gets status 429. The server has not processed it, so no run is duplicated."""
    host, deadline = urlsplit(url).netloc, time.monotonic() + RATE_LIMIT_TIMEOUT_SECONDS
    retry_codes = frozenset(retry_codes) - {HTTPStatus.TOO_MANY_REQUESTS}
    options["retry_on_retry_after"] = False
    for attempt_count in itertools.count(1):
        delay = _retry_time_by_host.get(host, 0) - time.monotonic()
        if delay > MAX_RETRY_AFTER_SECONDS:
            raise ConnectionError("the server limits the request rate (status 429), and Retry-After is over a minute")
        time.sleep(max(0, delay))
        response = _get_http_response_with_retries(
            method, url, max_retries, factor, jitter, retry_codes, *args, **options
        )
        if response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
            return response
        response.close()
        _retry_time_by_host[host] = time.monotonic() + _get_retry_delay(response, attempt_count)
        if attempt_count >= MIN_ATTEMPT_COUNT and time.monotonic() > deadline:
            break
        if hasattr(options.get("data"), "seek"):  # an artifact's file
            options["data"].seek(0)
    raise ConnectionError("the server rejects every attempt with status 429 (too many requests)")


def _get_retry_delay(response: Response, attempt_count: int) -> float:
    """Return Retry-After in seconds, or an exponential backoff if the header is missing or invalid."""
    with suppress(InvalidHeader):
        if seconds := Retry().parse_retry_after(response.headers.get("Retry-After", "0")):
            return seconds
    return min(_MAX_BACKOFF_SECONDS, _MIN_BACKOFF_SECONDS * 2 ** (attempt_count - 1))
